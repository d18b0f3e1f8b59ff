// Reads a shared library's dynamic symbols and versions, and enters them under its renaming.
#include "server/link/resolve.h"

namespace omos::linker {
namespace {

void read_dynamic_section(SharedFile& file) {
  const Elf64_Shdr header = file.elf.find(SHT_DYNAMIC);
  if (header.sh_type == SHT_NULL) return;
  const StringTable strings = file.elf.linked_strings(header);
  for (const Elf64_Dyn entry : read_dynamic_entries(file.elf.contents(header))) {
    if (entry.d_tag == DT_SONAME) file.soname = strings.at(entry.d_un.d_val);
    if (entry.d_tag == DT_AUDIT) file.auditors = strings.at(entry.d_un.d_val);
    if (entry.d_tag == DT_NEEDED) file.dependencies.push_back(strings.at(entry.d_un.d_val));
    if (entry.d_tag == DT_RUNPATH || (entry.d_tag == DT_RPATH && file.run_path.empty()))
      file.run_path = strings.at(entry.d_un.d_val);
  }
}

void enter_definition(Linker& linker, SharedFile& file, Symbol& symbol, uint32_t index,
                      bool yields) {
  Rank rank = yields ? Rank::yielding_shared : Rank::shared;
  if ((file.version_of(index) & hidden_version) != 0) rank = Rank::undefined;
  file.definitions.push_back({&symbol, index, rank});
  make_offer(linker, file, file.definitions.back());
}

}  // namespace

void make_offer(Linker& linker, SharedFile& file, const SharedFile::Offer& offer) {
  if (offer.rank >= offer.symbol->rank) return;
  CandidateDefinition definition{&file, nullptr, 0, offer.index, offer.rank};
  definition.type = ELF64_ST_TYPE(file.elf_symbols[offer.index].st_info);
  if (definition.type == STT_GNU_IFUNC) definition.type = STT_FUNC;
  definition.version = file.version_of(offer.index) & ~hidden_version;
  define(linker, *offer.symbol, definition);
}

void read_version_names(SharedFile& file, uint32_t section_type) {
  const Elf64_Shdr header = file.elf.find(section_type);
  if (header.sh_type == SHT_NULL) return;
  const Bytes table = file.elf.contents(header);
  const StringTable strings = file.elf.linked_strings(header);
  const auto add = [&](const VersionRecord& version) {
    if (version.index >= file.version_names.size()) file.version_names.resize(version.index + 1);
    if ((version.flags & VER_FLG_BASE) == 0)
      file.version_names[version.index] = strings.at(version.name);
  };
  section_type == SHT_GNU_verdef ? for_each_defined_version(table, add)
                                 : for_each_needed_version(table, add);
}

void open_library(SharedFile& file) {
  read_dynamic_section(file);
  read_version_names(file, SHT_GNU_verdef);
  file.versions = file.elf.records<uint16_t>(file.elf.find(SHT_GNU_versym));
  const SymbolSection table = file.elf.symbols(SHT_DYNSYM);
  file.elf_symbols = table.entries;
  file.strings = table.names;
}

void make_records(Linker& linker, SharedFile& file) {
  std::vector<std::string_view> names;
  names.reserve(file.elf_symbols.size());
  for (const Elf64_Sym raw : file.elf_symbols) names.push_back(file.strings.at(raw.st_name));
  file.records.resize(names.size());
  linker.symbols.try_records(names, file.records.data());
}

void add_library(Linker& linker, SharedFile& file) {
  const SymbolRenaming* renaming = file.input->renaming.get();
  file.records.resize(file.elf_symbols.size());
  file.definitions.reserve(file.elf_symbols.size());
  for (uint32_t index = 1; index < file.elf_symbols.size(); ++index) {
    const Elf64_Sym raw = file.elf_symbols[index];
    if (ELF64_ST_BIND(raw.st_info) == STB_LOCAL) continue;
    const auto name = [&] { return file.strings.at(raw.st_name); };
    const auto asked = [&]() -> Symbol& {
      if (renaming != nullptr) return linker.symbol_named(renaming->reference(name()));
      return file.records[index] != nullptr ? linker.symbols.enter(*file.records[index])
                                            : linker.symbols.intern(name());
    };
    if (raw.st_shndx == SHN_UNDEF) {
      const bool weak = ELF64_ST_BIND(raw.st_info) == STB_WEAK;
      Symbol& symbol = asked();
      file.references.push_back({&symbol, weak});
      // A reference to a version is for the library that defines it, not for an archive.
      if (!weak && (file.version_of(index) <= VER_NDX_GLOBAL || symbol.name() != name()))
        want(linker, symbol);
    } else if (file.version_of(index) == VER_NDX_LOCAL) {
      continue;
    } else if (renaming == nullptr) {
      enter_definition(linker, file, asked(), index, false);
    } else {
      for (const VisibleName& visible : renaming->definition(name()))
        enter_definition(linker, file, linker.symbol_named(visible.name), index, visible.yields);
      // The library may use its own definition, which the output may now have to supply.
      file.references.push_back({&asked(), true});
    }
  }
}

}  // namespace omos::linker
