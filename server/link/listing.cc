// Tells the kinds of input apart, and lists their symbols.
#include "server/link/listing.h"

#include "server/link/archive.h"
#include "server/link/lto/lto.h"
#include "server/link/resolve.h"
#include "server/link/script/reader.h"
#include "server/link/target.h"

namespace omos {
namespace linker {
namespace {

// libc.so.6 can be run too, so a PIE is known by its flag, or by an interpreter and no soname.
bool is_pie(const ElfFile& elf) {
  bool has_interpreter = false;
  bool has_soname = false;
  bool has_debug_slot = false;
  for (size_t index = 0; index < elf.header.e_phnum; ++index) {
    const Elf64_Phdr segment = elf.segment(index);
    has_interpreter |= segment.p_type == PT_INTERP;
    if (segment.p_type != PT_DYNAMIC) continue;
    for (const Elf64_Dyn entry : read_dynamic_entries(elf.contents(segment))) {
      if (entry.d_tag == DT_FLAGS_1 && (entry.d_un.d_val & DF_1_PIE) != 0) return true;
      has_soname |= entry.d_tag == DT_SONAME;
      has_debug_slot |= entry.d_tag == DT_DEBUG;
    }
  }
  return has_interpreter && has_debug_slot && !has_soname;
}

FileKind elf_kind(Bytes bytes) {
  if (bytes.size() < sizeof(Elf64_Ehdr)) return FileKind::object;  // reading it will say more
  const ElfFile elf(bytes);
  const Elf64_Ehdr& header = elf.header;
  if (header.e_type == ET_EXEC) return FileKind::executable;
  try {
    if (header.e_type == ET_DYN)
      return is_pie(elf) ? FileKind::executable : FileKind::shared_library;
    if (header.e_type != ET_REL) return FileKind::unknown;
    ObjectFile file;
    file.elf = open_elf(bytes, "");
    open_object(file);
    return is_slim_lto(file) ? FileKind::gcc_lto_object : FileKind::object;
  } catch (const Error&) {
    return header.e_type == ET_DYN ? FileKind::shared_library : FileKind::object;
  }
}

ListedSymbol listed(std::string_view name, const Elf64_Sym& raw) {
  const uint8_t visibility = ELF64_ST_VISIBILITY(raw.st_other);
  return {.name = std::string(name),
          .defined = raw.st_shndx != SHN_UNDEF,
          .weak = ELF64_ST_BIND(raw.st_info) != STB_GLOBAL,
          .common = is_common(raw),
          .hidden = visibility == STV_HIDDEN || visibility == STV_INTERNAL,
          .type = static_cast<uint8_t>(ELF64_ST_TYPE(raw.st_info))};
}

std::vector<ListedSymbol> lto_symbols(const std::vector<LtoSymbol>& symbols) {
  std::vector<ListedSymbol> list;
  list.reserve(symbols.size());
  for (const LtoSymbol& symbol : symbols)
    list.push_back({.name = std::string(symbol.name),
                    .defined = symbol.defined,
                    .weak = symbol.weak,
                    .common = symbol.common,
                    .hidden = symbol.visibility == STV_HIDDEN,
                    .relocated = true});
  return list;
}

// `globals` are those of `file`, in order. Debug sections do not count.
void mark_relocated(const ObjectFile& file, std::vector<ListedSymbol>& globals) {
  const RecordArray<Elf64_Shdr>& sections = file.elf.sections;
  for (const Elf64_Shdr section : sections) {
    if (section.sh_type != SHT_RELA ||
        (sections.at(section.sh_info, "section").sh_flags & SHF_ALLOC) == 0)
      continue;
    for (const Elf64_Rela relocation : file.elf.records<Elf64_Rela>(section))
      if (const size_t index = ELF64_R_SYM(relocation.r_info);
          index >= file.first_global && index - file.first_global < globals.size())
        globals[index - file.first_global].relocated = true;
  }
}

std::vector<ListedSymbol> object_symbols(const ElfFile& elf, Uses uses) {
  ObjectFile file;
  file.elf = elf;
  open_object(file);
  if (is_slim_lto(file)) return lto_symbols(gcc_lto_symbols(elf));
  std::vector<ListedSymbol> list;
  for (size_t index = file.first_global; index < file.elf_symbols.size(); ++index) {
    const Elf64_Sym raw = file.elf_symbols[index];
    const VersionedName split(file.strings.at(raw.st_name));
    ListedSymbol& symbol = list.emplace_back(listed(split.name, raw));
    symbol.version = split.version;
    symbol.default_version = split.is_default;
    if (const uint32_t home = file.section_index(index, raw); home != 0)
      symbol.weak |= (elf.sections[home].sh_flags & SHF_GROUP) != 0;
  }
  if (uses == Uses::find) mark_relocated(file, list);
  return list;
}

std::vector<ListedSymbol> dynamic_symbols(const ElfFile& elf) {
  SharedFile file;
  file.elf = elf;
  open_library(file);
  read_version_names(file, SHT_GNU_verneed);
  std::vector<ListedSymbol> list;
  for (size_t index = 1; index < file.elf_symbols.size(); ++index) {
    const Elf64_Sym raw = file.elf_symbols[index];
    if (ELF64_ST_BIND(raw.st_info) == STB_LOCAL) continue;
    ListedSymbol& symbol = list.emplace_back(listed(file.strings.at(raw.st_name), raw));
    const uint16_t version = file.version_of(index) & ~hidden_version;
    if (version < file.version_names.size()) symbol.version = file.version_names[version];
    symbol.default_version = version == file.version_of(index);
  }
  return list;
}

}  // namespace

std::vector<ListedSymbol> symbols_in(Bytes bytes, const std::string& name, Uses uses) {
  return reading(name, [&]() -> std::vector<ListedSymbol> {
    if (is_bitcode(bytes)) {
      if (const auto symbols = bitcode_symbols(bytes)) return lto_symbols(*symbols);
      throw FileError(fmt::format(
          "{} is bitcode without a symbol table\n  give it a target and a data layout", name));
    }
    if (!has_elf_magic(bytes)) return {};
    const ElfFile elf = open_elf(bytes, name);
    return elf.header.e_type == ET_REL ? object_symbols(elf, uses) : dynamic_symbols(elf);
  });
}

}  // namespace linker

FileKind file_kind(Bytes contents) {
  if (has_elf_magic(contents)) return linker::elf_kind(contents);
  if (linker::is_archive(contents)) return FileKind::archive;
  if (linker::is_bitcode(contents)) return FileKind::llvm_bitcode;
  return linker::looks_like_script(text_of(contents)) ? FileKind::linker_script : FileKind::unknown;
}

std::vector<ListedSymbol> list_symbols(const std::string& path, InputLog* log, Uses uses) {
  const auto map = [log](const std::string& file) {
    if (log != nullptr) log->note(InputKind::content, file);
    return MappedFile(file);
  };
  const MappedFile file = map(path);
  if (!linker::is_archive(file.bytes())) {
    if (!has_elf_magic(file.bytes()) && !linker::is_bitcode(file.bytes()))
      fail("{} is not an object, an archive or a library", path);
    return linker::symbols_in(file.bytes(), path, uses);
  }
  const auto archive = linker::reading(path, [&] { return linker::Archive(file.bytes()); });
  std::vector<ListedSymbol> list;
  for (const uint64_t offset : linker::reading(path, [&] { return archive.members(); })) {
    const linker::ArchiveMember member = archive.member(offset);
    std::optional<MappedFile> outside;
    if (archive.thin()) outside.emplace(map(path_from(folder_of(path), member.name)));
    for (ListedSymbol& symbol :
         linker::symbols_in(outside ? outside->bytes() : member.contents,
                            fmt::format("{}({})", path, member.name), uses)) {
      symbol.member = member.name;
      list.push_back(std::move(symbol));
    }
  }
  return list;
}

}  // namespace omos
