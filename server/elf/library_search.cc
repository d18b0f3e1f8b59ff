// Follows ld.so's search: run paths, LD_LIBRARY_PATH, ld.so.cache, then the system's folders.
#include "server/elf/library_search.h"

#include <algorithm>
#include <deque>

#include "server/elf/system_libraries.h"

namespace omos {
namespace {

struct Requester {
  const ElfModule* elf;
  std::string origin;
  const Requester* loader;  // the module that brought this one in
};

class Search {
 public:
  Search(const SearchSettings& settings, InputLog& inputs)
      : settings_(settings), inputs_(inputs), system_(settings.cache_file, inputs) {}

  // The kernel resolves the links in an executable's path; ld.so leaves a library's as they are.
  Requester root(const ElfModule& module) {
    const std::string path = path_from(settings_.folder, module.path());
    if (module.interpreter().empty()) return {&module, folder_of(path), nullptr};
    return {&module, folder_of(inputs_.note(InputKind::location, path).real_path), nullptr};
  }

  std::string find(const std::string& name, const Requester* requester) {
    if (name.find_first_of("/$") != std::string::npos) {
      const std::string path = expand(name, requester);
      if (path.find('/') != std::string::npos) return accept(path);
    }
    const ElfModule* elf = requester != nullptr ? requester->elf : nullptr;
    const bool has_runpath = elf != nullptr && elf->runpath();
    const Requester* main = requester;
    std::string path;
    // DT_RPATH is inherited from the modules above; DT_RUNPATH is not, and cancels it.
    for (const Requester* above = requester; above != nullptr; above = above->loader) {
      main = above;
      if (path.empty() && !has_runpath && above->elf->rpath() && !above->elf->runpath())
        path = find_on(*above->elf->rpath(), ":", name, above);
    }
    if (path.empty()) path = find_on(settings_.library_path, ":;", name, main);
    if (path.empty() && has_runpath) path = find_on(*elf->runpath(), ":", name, requester);
    if (!path.empty()) return path;
    return find_in_system(
        name, elf == nullptr || (elf->dynamic_value(DT_FLAGS_1).value_or(0) & DF_1_NODEFLIB) == 0);
  }

 private:
  std::string expand(std::string text, const Requester* requester) const {
    substitute_token(text, "LIB", system_.lib_token());
    substitute_token(text, "PLATFORM", system_.platform());
    if (requester != nullptr) substitute_token(text, "ORIGIN", requester->origin);
    return text;
  }

  // The absolute path, or nothing where ld.so would go on searching.
  std::string accept(const std::string& candidate) {
    std::string path = path_from(settings_.folder, candidate);
    if (!inputs_.note(InputKind::content, path).stamp.present()) return {};
    if (::access(path.c_str(), R_OK) != 0) return {};
    return ElfModule::probe(path).kind == ElfKind::foreign ? "" : path;
  }

  std::string find_in(const std::string& folder, const std::string& name) {
    for (const std::string& subfolder : system_.subfolders()) {
      // One absent folder stands for all that it could hold.
      const std::string top = path_from(folder, subfolder.substr(0, subfolder.find('/')));
      if (!inputs_.note(InputKind::presence, top).stamp.present()) continue;
      std::string path = accept(path_from(path_from(folder, subfolder), name));
      if (!path.empty()) return path;
    }
    return accept(path_from(folder, name));
  }

  // An empty entry of a list that is not empty is the working folder.
  std::string find_on(const std::string& list, const char* separators, const std::string& name,
                      const Requester* owner) {
    for (size_t start = 0; !list.empty() && start <= list.size();) {
      const size_t end = std::min(list.find_first_of(separators, start), list.size());
      const std::string folder = expand(list.substr(start, end - start), owner);
      std::string path = find_in(path_from(settings_.folder, folder), name);
      if (!path.empty()) return path;
      start = end + 1;
    }
    return {};
  }

  std::string find_in_system(const std::string& name, bool may_use_defaults) {
    const std::string cached = system_.cached_path(name);
    const bool is_default = std::ranges::any_of(system_.folders(), [&](const std::string& folder) {
      return cached.starts_with(folder + "/");
    });
    std::string path;
    if (!cached.empty() && (may_use_defaults || !is_default)) path = accept(cached);
    for (const std::string& folder : system_.folders())
      if (path.empty() && may_use_defaults) path = find_in(folder, name);
    return path;
  }

  const SearchSettings& settings_;
  InputLog& inputs_;
  SystemLibraries system_;
};

// The names and files under which ld.so knows the modules that it has loaded.
class Loaded {
 public:
  bool has_name(const std::string& name) const { return std::ranges::count(names_, name) != 0; }
  void add_name(const std::string& name) { names_.push_back(name); }
  bool add_file(const std::string& path) {
    const FileStamp stamp = stamp_of(path);
    const std::pair identity(stamp.device, stamp.inode);
    if (std::ranges::count(files_, identity) != 0) return false;
    files_.push_back(identity);
    return true;
  }

 private:
  std::vector<std::string> names_;
  std::vector<std::pair<uint64_t, uint64_t>> files_;
};

}  // namespace

std::vector<FoundLibrary> find_dependencies(const ElfModule& root, const SearchSettings& settings,
                                            InputLog& inputs) {
  Search search(settings, inputs);
  std::deque<Requester> queue{search.root(root)};
  std::vector<FoundLibrary> libraries;
  Loaded loaded;
  loaded.add_name(root.soname());
  loaded.add_file(root.path());
  for (size_t next = 0; next < queue.size(); ++next) {
    const Requester& requester = queue[next];
    for (const std::string& name : requester.elf->needed()) {
      if (loaded.has_name(name)) continue;
      if (name.find('$') == std::string::npos) loaded.add_name(name);
      // The interpreter is there before any search.
      const bool is_interpreter = name == name_of(root.interpreter());
      const std::string path = search.find(is_interpreter ? root.interpreter() : name, &requester);
      if (!path.empty() && !loaded.add_file(path)) continue;
      libraries.push_back({name, path});
      if (path.empty()) continue;
      const auto& elf = libraries.back().elf = ElfModule::open(path);
      loaded.add_name(elf->soname());
      queue.push_back({elf.get(), folder_of(path), &requester});
    }
  }
  return libraries;
}

std::string find_library(const std::string& name, const ElfModule* requester,
                         const SearchSettings& settings, InputLog& inputs) {
  Search search(settings, inputs);
  if (requester == nullptr) return search.find(name, nullptr);
  const Requester root = search.root(*requester);
  return search.find(name, &root);
}

}  // namespace omos
