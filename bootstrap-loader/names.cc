// Symbolic links and the blueprint namespace.
#include "bootstrap-loader/names.h"

#include <unistd.h>

#include <climits>

#include "bootstrap-loader/arena.h"
#include "bootstrap-loader/freestanding/executable.h"

namespace omos::bare {
namespace {

constexpr int max_links = 40;  // as in the kernel

// Null if the root holds no such blueprint.
const char* find_under(Text root, Text folder, Text name) {
  if (root.empty()) return nullptr;
  const char* path = join({root, folder, name, ".omos"});
  if (exists(path)) return path;
  release_from(path);
  return nullptr;
}

const char* find_file(const char* path) {
  const char* blueprint = !exists(path) ? find_under(path, "", "") : nullptr;
  return blueprint ? blueprint : path;
}

}  // namespace

const char* working_folder() {
  char* const folder = allocate(PATH_MAX);
  // Outside the process's root, the kernel answers "(unreachable)/...".
  if (sys(SYS_getcwd, folder, PATH_MAX) <= 0 || folder[0] != '/') folder[0] = 0;
  release_from(folder + std::strlen(folder) + 1);
  return folder;
}

const char* follow_links(const char* path) {
  for (int count = 0; count < max_links; ++count) {
    char* const target = allocate(PATH_MAX + 1);
    const long size = sys(SYS_readlink, path, target, PATH_MAX);
    release_from(size > 0 ? target + size + 1 : target);
    if (size <= 0) break;
    target[size] = 0;
    path = target[0] == '/' ? target : join({folder_part(path), target});
  }
  return path;
}

const char* beside_loader(const Process& process, Text relative) {
  const char* path = "/proc/self/exe";
  if (!exists(path)) {
    // Without /proc: the kernel passes an interpreter's path as argv[0].
    const bool has_path = Text(process.arguments[0]).starts_with('/');
    path = has_path ? process.arguments[0] : process.executed_path();
  }
  return join({folder_part(follow_links(path)), relative});
}

const char* path_to(const Process& process, const char* name, const char* file) {
  const char* path = name;
  if (Text(name).find('/') == Text::npos) {
    const Text folders = process.variable("PATH");
    char* const found = allocate(folders.size() + std::strlen(name) + 3);
    if (!find_on_path(folders, name, found)) return nullptr;
    release_from(found + std::strlen(found) + 1);
    path = found;
  }
  return is_same_file(path, file) ? path : nullptr;
}

Text user_root(const Process& process) {
  const char* root = joined(user_blueprint_root(process));
  return *root != 0 && exists(root) ? root : "";
}

const char* resolve_name(const Process& process, Text name, const char* blueprint) {
  if (!name.starts_with('/')) return find_file(join({folder_part(follow_links(blueprint)), name}));
  for (Text roots = process.variable("OMOS_PATH"); !roots.empty();)
    if (const char* path = find_under(take_piece(roots, ':'), "", name)) return path;
  const char* path = find_under(user_root(process), "", name);
  if (!path) path = find_under(beside_loader(process, ".."), "/share/omos/blueprints", name);
  return path ? path : find_file(join({name}));
}

}  // namespace omos::bare
