// Follows DT_NEEDED entries, as ld.so will.
#include "server/link/dependencies.h"

#include <algorithm>
#include <unordered_set>

#include "base/text.h"
#include "server/elf/system_libraries.h"
#include "server/link/passes.h"
#include "server/link/resolve.h"

namespace omos::linker {
namespace {

class LoadedLibraries {
 public:
  LoadedLibraries(Linker& linker, bool only_needed) : linker_(linker) {
    for (const auto& library : linker.libraries)
      if (library->needed || !only_needed) add(*library);
    for (size_t next = 0; next < loaded_.size() && !linker.shared(); ++next)
      for (const std::string_view name : loaded_[next]->dependencies)
        if (!names_.contains(name)) follow(*loaded_[next], name);
  }

  const std::deque<SharedFile>& indirect() const { return indirect_; }

  void mark_mentions() {
    for (const SharedFile* library : loaded_) {
      for (const auto& offer : library->definitions)
        offer.symbol->in_library = offer.symbol->library_defines = true;
      for (const auto& reference : library->references)
        reference.symbol->in_library = reference.symbol->library_uses = true;
    }
    for (const SharedFile& library : indirect_)
      reading(library.name, [&] { mark_definitions(library); });
  }

  void check_references() {
    const LinkRequest& request = linker_.request;
    for (const std::string& warning : missing_) linker_.complain(Severity::warning, warning);
    for (const SharedFile* library : loaded_)
      for (const auto& [symbol, weak] : library->references)
        if (!weak && !symbol->library_defines && (!symbol->defined() || symbol->hidden()) &&
            !is_boundary_name(symbol->name()) && !is_provided(linker_, symbol->name()) &&
            std::ranges::count(request.may_be_undefined, symbol->name()) == 0)
          linker_.complain(
              request.unresolved,
              fmt::format(
                  "undefined symbol: {}\n  referenced by {}\n  add the library that defines it{}",
                  symbol->display_name(), library->name,
                  symbol->defined() ? ", or give its hidden definition default visibility" : ""));
  }

 private:
  void add(const SharedFile& library) {
    loaded_.push_back(&library);
    names_.insert(library.soname);
  }

  void follow(const SharedFile& user, std::string_view name) {
    names_.insert(name);
    for (const auto& library : linker_.libraries)
      if (library->soname == name) return add(*library);
    const std::optional<std::string> path = find_dependency(linker_.request, user, name);
    if (!path || file_kind(linker_.map(*path)) != FileKind::shared_library) {
      missing_.push_back(fmt::format(
          "cannot find {}, which {} needs\n  name its folder with -rpath or -rpath-link", name,
          user.name));
      return;
    }
    SharedFile& library = indirect_.emplace_back();
    library.name = *path;
    library.elf = open_elf(linker_.map(*path), *path);
    reading(*path, [&] {
      open_library(library);
      for (const Elf64_Sym raw : library.elf_symbols)
        if (raw.st_shndx == SHN_UNDEF && ELF64_ST_BIND(raw.st_info) != STB_LOCAL)
          library.references.push_back({&linker_.symbols.intern(library.strings.at(raw.st_name)),
                                        ELF64_ST_BIND(raw.st_info) == STB_WEAK});
    });
    add(library);
  }

  void mark_definitions(const SharedFile& library) {
    for (const Elf64_Sym raw : library.elf_symbols)
      if (Symbol* symbol = linker_.symbols.find(library.strings.at(raw.st_name));
          symbol != nullptr && raw.st_shndx != SHN_UNDEF)
        symbol->in_library = symbol->library_defines = true;
  }

  Linker& linker_;
  std::vector<const SharedFile*> loaded_;
  std::deque<SharedFile> indirect_;
  std::unordered_set<std::string_view> names_;
  std::vector<std::string> missing_;
};

}  // namespace

std::optional<std::string> find_dependency(const LinkRequest& request, const SharedFile& user,
                                           std::string_view name) {
  if (name.find('/') != std::string_view::npos && request.log == nullptr)
    return exists(std::string(name)) ? std::optional(std::string(name)) : std::nullopt;
  LibrarySearch search{request.dependency_paths, false, false, request.sysroot, request.log};
  const auto add_run_path = [&](std::string_view list, const std::string& owner) {
    for (std::string folder : split(list, ":")) {
      if (folder.starts_with('/')) folder.insert(0, request.sysroot);
      for (const std::string_view token : {"$ORIGIN", "${ORIGIN}"})
        if (folder.starts_with(token)) folder.replace(0, token.size(), folder_of(owner));
      search.folders.push_back(folder);
    }
  };
  add_run_path(request.run_path.value_or(""), request.output);
  search.folders.insert(search.folders.end(), request.environment_paths.begin(),
                        request.environment_paths.end());
  add_run_path(user.run_path, user.name);
  search.folders.insert(search.folders.end(), request.library_paths.begin(),
                        request.library_paths.end());
  search.system_folders = true;
  if (auto path = find_library(fmt::format(":{}", name), search)) return path;
  if (!request.sysroot.empty()) return std::nullopt;
  InputLog unused;
  std::string cached =
      SystemLibraries("/etc/ld.so.cache", request.log != nullptr ? *request.log : unused)
          .cached_path(std::string(name));
  return exists(cached) ? std::optional(std::move(cached)) : std::nullopt;
}

std::vector<Symbol*> references_of_dependencies(Linker& linker) {
  std::vector<Symbol*> symbols;
  const LoadedLibraries loaded(linker, false);
  for (const SharedFile& library : loaded.indirect())
    for (const SharedFile::Import& reference : library.references)
      symbols.push_back(reference.symbol);
  return symbols;
}

void follow_dependencies(Linker& linker) {
  LoadedLibraries loaded(linker, true);
  loaded.mark_mentions();
  if (!linker.request.allow_library_undefined && !linker.shared()) loaded.check_references();
}

}  // namespace omos::linker
