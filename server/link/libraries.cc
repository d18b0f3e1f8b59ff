// Decides which shared libraries the output needs, and what it takes from them.
#include <algorithm>
#include <bit>
#include <unordered_set>

#include "server/link/dependencies.h"
#include "server/link/passes.h"
#include "server/link/resolve.h"

namespace omos::linker {
namespace {

SharedFile& library_of(const Symbol& symbol) { return static_cast<SharedFile&>(*symbol.file); }

// Binds each undefined NAME@VERSION that this library defines, as its default version or not.
void bind_versions_in(Linker& linker, SharedFile& library,
                      const std::unordered_set<std::string_view>& versions) {
  const SymbolRenaming* renaming = library.input->renaming.get();
  for (uint32_t index = 1; index < library.elf_symbols.size(); ++index) {
    const Elf64_Sym raw = library.elf_symbols[index];
    const uint16_t version = library.version_of(index) & ~hidden_version;
    if (raw.st_shndx == SHN_UNDEF || version >= library.version_names.size() ||
        !versions.contains(library.version_names[version]))
      continue;
    const std::string name(library.strings.at(raw.st_name));
    for (const VisibleName& visible :
         renaming != nullptr ? renaming->definition(name) : std::vector<VisibleName>{{name}}) {
      Symbol* symbol =
          linker.symbols.find(fmt::format("{}@{}", visible.name, library.version_names[version]));
      if (symbol == nullptr) continue;
      library.definitions.push_back({symbol, index, Rank::shared});
      make_offer(linker, library, library.definitions.back());
    }
  }
}

// A library is also needed for another's sake, unless some library names it already.
void add_libraries_needed_by_libraries(Linker& linker) {
  for (bool changed = true; changed;) {
    changed = false;
    std::unordered_set<std::string_view> named;
    for (const auto& library : linker.libraries)
      if (library->needed) named.insert(library->dependencies.begin(), library->dependencies.end());
    for (const auto& library : linker.libraries) {
      if (!library->needed) continue;
      for (const auto& [symbol, weak] : library->references) {
        if (weak || !symbol->from_library()) continue;
        SharedFile& supplier = library_of(*symbol);
        if (!supplier.needed && !named.contains(supplier.soname)) changed = supplier.needed = true;
      }
    }
  }
}

// A common symbol, as of Fortran, names storage that libraries share. One that a library gives a
// value is the library's. If the library too has only zeros, the storage must be large enough for
// both.
void meet_common(Linker& linker, SharedFile& library, const SharedFile::Offer& offer) {
  Symbol& symbol = *offer.symbol;
  const Elf64_Sym raw = library.elf_symbols[offer.index];
  const uint8_t type = ELF64_ST_TYPE(raw.st_info);
  const bool weak = ELF64_ST_BIND(raw.st_info) == STB_WEAK;
  if (offer.rank != Rank::shared || symbol.rank != Rank::common ||
      symbol.visibility != STV_DEFAULT || (weak && library.position > symbol.file->position) ||
      type == STT_FUNC || type == STT_GNU_IFUNC || raw.st_shndx >= library.elf.sections.size() ||
      raw.st_size >> 47 != 0)
    return;
  const Elf64_Shdr home = library.elf.sections[raw.st_shndx];
  if (home.sh_type == SHT_NOBITS && raw.st_size != 0) {
    symbol.section->size = std::max(symbol.section->size, raw.st_size);
    symbol.section->alignment_log = std::countr_zero(std::max(
        symbol.section->alignment(), std::bit_floor(std::min(home.sh_addralign, page_size))));
    return;
  }
  if (symbol.size() != raw.st_size)
    linker.complain(
        Severity::warning,
        fmt::format("the size of {} changes from {} in {} to {} in {}\n  declare it alike in both",
                    symbol.display_name(), symbol.size(), symbol.file->name, raw.st_size,
                    library.name));
  undefine(symbol);
  symbol.strong_reference = true;
  make_offer(linker, library, offer);
}

}  // namespace

// An object can ask for one version of a symbol, as memcpy@GLIBC_2.2.5, while definitions were
// entered under their plain names. This finds each such reference its definition, in the output
// itself or in a library.
void bind_versioned_references(Linker& linker) {
  // Within the output, NAME@VERSION may mean its own NAME@@VERSION.
  std::unordered_map<const Symbol*, Symbol*> aliases;
  for (const VersionedDefinition& definition : linker.versioned_definitions) {
    if (!definition.is_default) continue;
    const Symbol* alias =
        linker.symbols.find(fmt::format("{}@{}", definition.symbol->name(), definition.version));
    if (alias != nullptr && !alias->defined()) aliases[alias] = definition.symbol;
  }
  if (!aliases.empty())
    for (const auto& file : linker.objects)
      for (Symbol*& symbol : file->symbols)
        if (const auto found = aliases.find(symbol); found != aliases.end()) symbol = found->second;

  std::unordered_set<std::string_view> versions;
  linker.symbols.for_each([&](const Symbol& symbol) {
    if (symbol.has_version_suffix && !symbol.defined())
      versions.insert(symbol.name().substr(symbol.name().rfind('@') + 1));
  });
  if (versions.empty()) return;
  for (const auto& library : linker.libraries) bind_versions_in(linker, *library, versions);
}

// Every DT_NEEDED costs time at each start, so under --as-needed a library is recorded only if
// something uses it. This decides which libraries stay, and takes back the definitions of the
// others.
void choose_libraries(Linker& linker) {
  for (const auto& library : linker.libraries) {
    for (const auto& offer : library->definitions) {
      Symbol* symbol = offer.symbol;
      if (symbol->common) meet_common(linker, *library, offer);
      if (symbol->file != library.get()) continue;
      if (symbol->visibility != STV_DEFAULT) {
        undefine(*symbol);  // such a reference must be met within the output
      } else if (symbol->strong_reference) {
        library->needed = true;
      }
    }
  }
  add_libraries_needed_by_libraries(linker);
  follow_dependencies(linker);
  for (const auto& library : linker.libraries) {
    if (library->needed) continue;
    for (const auto& offer : library->definitions) {
      if (offer.symbol->file != library.get()) continue;
      undefine(*offer.symbol);
      if (offer.symbol->type != STT_TLS) offer.symbol->type = STT_NOTYPE;
    }
  }
  // A weak reference keeps no library, but one that stays may define its symbol too.
  for (const auto& library : linker.libraries) {
    if (!library->needed) continue;
    for (const auto& offer : library->definitions)
      if (offer.symbol->visibility == STV_DEFAULT) make_offer(linker, *library, offer);
  }
}

}  // namespace omos::linker
