// Follows DT_NEEDED entries, as ld.so will.
#include "server/link/dependencies.h"

#include <algorithm>
#include <unordered_set>

#include "base/text.h"
#include "server/elf/system_libraries.h"
#include "server/link/passes.h"
#include "server/link/resolve.h"
#include "server/link/target.h"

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
        if (!weak && !symbol->library_defines && (!symbol->defined_here() || symbol->hidden()) &&
            !is_boundary_name(symbol->name()) && !is_provided(linker_, symbol->name()) &&
            std::ranges::count(request.may_be_undefined, symbol->name()) == 0)
          linker_.complain(
              request.unresolved,
              fmt::format(
                  "undefined symbol: {}\n  referenced by {}\n  add the library that defines it{}{}",
                  symbol->display_name(), library->name,
                  symbol->defined_here() ? ", or give its hidden definition default visibility"
                  : symbol->defined()    ? ", with --no-as-needed"
                                         : "",
                  missing_.empty() ? "" : "\n  " + missing_[0]));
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
    const std::optional<std::string> path = find_dependency(linker_, user, name);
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

// $LIB differs between systems, so each likely value is tried.
std::vector<std::string> expanded(std::string folder, const std::string& owner) {
  substitute_token(folder, "ORIGIN", folder_of(owner));
  std::vector<std::string> folders;
  for (const std::string_view library_folder : target::library_folders)
    if (library_folder.starts_with("/lib"))
      substitute_token(folders.emplace_back(folder), "LIB", std::string(library_folder.substr(1)));
  folders.erase(std::unique(folders.begin(), folders.end()), folders.end());
  return folders;
}

// A line of ld.so.conf is a folder, or `include` and patterns.
void read_configured_folders(const LinkRequest& request, const std::string& path,
                             std::vector<std::string>& folders, int depth = 0) {
  // A logged link is cached, and is to depend on few files.
  if (request.log != nullptr || depth > 4 || !exists(path) || is_folder(path)) return;
  for (const std::string& line : split(read_file(path), "\n")) {
    const std::vector<std::string> words = split(line.substr(0, line.find('#')), " \t\r");
    if (!words.empty() && words[0] != "include") folders.push_back(request.sysroot + words[0]);
    for (size_t at = 1; at < words.size() && words[0] == "include"; ++at) {
      const std::string pattern = words[at].starts_with('/')
                                      ? request.sysroot + words[at]
                                      : path_from(folder_of(path), words[at]);
      if (!is_folder(folder_of(pattern))) continue;
      for (const std::string& file : list_folder(folder_of(pattern)))
        if (glob_matches(name_of(pattern), file))
          read_configured_folders(request, path_from(folder_of(pattern), file), folders, depth + 1);
    }
  }
}

}  // namespace

std::optional<std::string> find_dependency(Linker& linker, const SharedFile& user,
                                           std::string_view name) {
  const LinkRequest& request = linker.request;
  if (name.find('/') != std::string_view::npos && request.log == nullptr)
    return exists(std::string(name)) ? std::optional(std::string(name)) : std::nullopt;
  LibrarySearch search{{}, false, false, request.sysroot, request.log};
  const auto add = [&](std::string_view list, const std::string& owner, const std::string& root) {
    for (const std::string& folder : split(list, ":"))
      for (std::string& full : expanded(folder.starts_with('/') ? root + folder : folder, owner))
        search.folders.push_back(std::move(full));
  };
  add(join(request.dependency_paths, ":"), user.name, "");
  add(request.run_path.value_or(""), request.output, request.sysroot);
  add(join(request.environment_paths, ":"), user.name, "");
  add(user.run_path, user.name, request.sysroot);
  const std::string file = fmt::format(":{}", name);
  if (auto path = find_library(file, search)) return path;
  if (!linker.configured_folders)
    read_configured_folders(request, request.sysroot + "/etc/ld.so.conf",
                            linker.configured_folders.emplace());
  search.folders = *linker.configured_folders;
  search.system_folders = true;
  if (auto path = find_library(file, search)) return path;
  search.folders = request.library_paths;  // where GNU ld would give up
  return find_library(file, search);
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
