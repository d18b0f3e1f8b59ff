// Decides which shared libraries the output needs, and what it takes from them.
#include <algorithm>
#include <bit>
#include <map>
#include <unordered_set>

#include "base/text.h"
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

// The libraries that ld.so will load with the output, whether the request names them or not.
class LoadedLibraries {
 public:
  explicit LoadedLibraries(Linker& linker) : linker_(linker) {
    for (const auto& library : linker.libraries)
      if (library->needed) add(*library);
    for (size_t next = 0; next < loaded_.size() && !linker.shared(); ++next)
      for (const std::string_view name : loaded_[next]->dependencies)
        if (!names_.contains(name)) follow(*loaded_[next], name);
  }

  void check_references() {
    if (!complete_) return;
    for (const auto& library : linker_.libraries) {
      if (!library->needed) continue;
      for (const auto& [symbol, weak] : library->references)
        if (!weak && !symbol->library_defines && (!symbol->defined() || symbol->hidden()) &&
            std::ranges::count(linker_.request.may_be_undefined, symbol->name()) == 0)
          linker_.complain(
              linker_.request.unresolved,
              fmt::format(
                  "undefined symbol: {}\n  referenced by {}\n  add the library that defines it{}",
                  symbol->display_name(), library->name,
                  symbol->defined() ? ", or give its hidden definition default visibility" : ""));
    }
  }

 private:
  void add(const SharedFile& library) {
    loaded_.push_back(&library);
    names_.insert(library.soname);
    for (const auto& offer : library.definitions)
      offer.symbol->in_library = offer.symbol->library_defines = true;
    for (const auto& reference : library.references) reference.symbol->in_library = true;
  }

  std::optional<std::string> locate(const SharedFile& user, std::string_view name) const {
    const LinkRequest& request = linker_.request;
    LibrarySearch search{request.dependency_paths, true, false, request.sysroot, request.log};
    for (std::string folder : split(user.run_path, ":")) {
      if (folder.starts_with("$ORIGIN")) folder.replace(0, 7, folder_of(user.name));
      search.folders.push_back(folder);
    }
    for (const auto* more : {&request.run_paths, &request.library_paths})
      for (const std::string& folder : *more)
        if (folder.find('$') == std::string::npos) search.folders.push_back(folder);
    return find_library(fmt::format(":{}", name), search);
  }

  void follow(const SharedFile& user, std::string_view name) {
    names_.insert(name);
    for (const auto& library : linker_.libraries)
      if (library->soname == name) return add(*library);
    const std::optional<std::string> path = locate(user, name);
    if (!path || file_kind(linker_.map(*path)) != FileKind::shared_library) {
      complete_ = false;
      return;
    }
    SharedFile& library = indirect_.emplace_back();
    library.name = *path;
    library.elf = open_elf(linker_.map(*path), *path);
    reading(*path, [&] {
      open_library(library);
      for (size_t index = 1; index < library.elf_symbols.size(); ++index) {
        const Elf64_Sym raw = library.elf_symbols[index];
        Symbol* symbol = linker_.symbols.find(library.strings.at(raw.st_name));
        if (symbol == nullptr) continue;
        symbol->in_library = true;
        symbol->library_defines |= raw.st_shndx != SHN_UNDEF;
      }
    });
    loaded_.push_back(&library);
  }

  Linker& linker_;
  std::vector<const SharedFile*> loaded_;
  std::deque<SharedFile> indirect_;
  std::unordered_set<std::string_view> names_;
  bool complete_ = true;
};

bool is_read_only(const SharedFile& library, uint64_t address) {
  for (size_t index = 0; index < library.elf.header.e_phnum; ++index) {
    const Elf64_Phdr segment = library.elf.segment(index);
    if (address - segment.p_vaddr < segment.p_memsz &&
        (segment.p_type == PT_GNU_RELRO ||
         (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) == 0)))
      return true;
  }
  return false;
}

InputSection& reserve_copy(Linker& linker, const SharedFile& library, const Elf64_Sym& raw) {
  // Symbols do not say how they are aligned; their section and address give a bound.
  uint64_t bound = page_size;
  if (raw.st_shndx < library.elf.sections.size())
    bound = std::max<uint64_t>(library.elf.sections[raw.st_shndx].sh_addralign, 1);
  if (raw.st_size >> 47 != 0) fail_damaged(library.name, "a variable has a bad size");
  InputSection& copy = linker.new_section(
      raw.st_size, uint64_t{1} << std::countr_zero(raw.st_value | bound | huge_page_size));
  const bool constant = reading(library.name, [&] { return is_read_only(library, raw.st_value); });
  const std::string_view name = constant ? ".data.rel.ro" : ".bss";
  copy.output = linker.find_output(name);
  if (copy.output == nullptr)
    copy.output =
        &linker.new_output(name, constant ? SHT_PROGBITS : SHT_NOBITS, SHF_ALLOC | SHF_WRITE);
  copy.output->members.push_back(&copy);
  return copy;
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
      if (symbol->file != library.get()) continue;
      if (symbol->visibility != STV_DEFAULT) {
        undefine(*symbol);  // such a reference must be met within the output
      } else if (symbol->strong_reference) {
        library->needed = true;
      }
    }
  }
  add_libraries_needed_by_libraries(linker);
  LoadedLibraries loaded(linker);
  if (!linker.request.allow_library_undefined && !linker.shared()) loaded.check_references();
  for (const auto& library : linker.libraries) {
    if (library->needed) continue;
    for (const auto& offer : library->definitions)
      if (offer.symbol->file == library.get()) undefine(*offer.symbol);
  }
  // A weak reference keeps no library, but one that stays may define its symbol too.
  for (const auto& library : linker.libraries) {
    if (!library->needed) continue;
    for (const auto& offer : library->definitions)
      if (offer.symbol->visibility == STV_DEFAULT) make_offer(linker, *library, offer);
  }
}

// Code that was compiled for an executable expects variables at a fixed distance, even those of
// libraries. So the executable gets room for a copy of each, which ld.so fills and the library then
// uses. Every name of a copied variable must move with it, or the library would keep using its own.
void make_copies(Linker& linker) {
  std::map<std::pair<const InputFile*, uint64_t>, InputSection*> copy_at;
  std::vector<Symbol*> distinct;
  for (Symbol* symbol : linker.copies) {
    const Elf64_Sym raw = symbol->file->elf_symbols[symbol->index];
    InputSection*& copy = copy_at[{symbol->file, raw.st_value}];
    if (copy != nullptr) continue;
    copy = &reserve_copy(linker, library_of(*symbol), raw);
    distinct.push_back(symbol);
  }
  linker.copies = distinct;
  if (distinct.empty()) return;
  for (const auto& library : linker.libraries) {
    for (const auto& offer : library->definitions) {
      Symbol* symbol = offer.symbol;
      if (symbol->file != library.get() || symbol->type == STT_FUNC || symbol->type == STT_TLS)
        continue;
      const auto found =
          copy_at.find({library.get(), library->elf_symbols[symbol->index].st_value});
      if (found == copy_at.end()) continue;
      symbol->section = found->second;
      symbol->copied = symbol->imported = true;
    }
  }
}

}  // namespace omos::linker
