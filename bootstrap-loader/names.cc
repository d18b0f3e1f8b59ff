// Symbolic links and the blueprint namespace.
#include "bootstrap-loader/names.h"

#include <unistd.h>

#include <climits>

#include "bootstrap-loader/arena.h"
#include "proto/pseudo_variables.h"

namespace omos::bare {
namespace {

constexpr int max_links = 40;  // as in the kernel

// Null if the root holds no such blueprint.
const char* find_under(Text root, Text folder, Text name) {
  if (root.empty()) return nullptr;
  const char* path = join({root, folder, name, ".omos"});
  if (status_of(path).st_mode != 0) return path;
  release_from(path);
  return nullptr;
}

const char* find_file(const char* path) {
  const char* blueprint = status_of(path).st_mode == 0 ? find_under(path, "", "") : nullptr;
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
  if (status_of(path).st_mode == 0) {
    // Without /proc: the kernel passes an interpreter's path as argv[0].
    const bool has_path = Text(process.arguments[0]).starts_with('/');
    path = has_path ? process.arguments[0] : process.executed_path();
  }
  return join({folder_part(follow_links(path)), relative});
}

const char* path_to(const Process& process, const char* name, const char* file) {
  const struct stat own = status_of(file);
  if (Text(name).find('/') != Text::npos) return same_file(status_of(name), own) ? name : nullptr;
  const Text path = process.variable("PATH");
  for (size_t start = 0; start <= path.size();) {
    Text rest = from(path, start);
    const Text folder = take_piece(rest, ':');
    start += folder.size() + 1;
    const char* candidate = join({folder.empty() ? "." : folder, "/", name});
    const struct stat status = status_of(candidate);
    if (S_ISREG(status.st_mode) && sys(SYS_access, candidate, X_OK) == 0)
      return same_file(status, own) ? candidate : nullptr;
    release_from(candidate);
  }
  return nullptr;
}

bool is_own_folder(const Process& process, const char* path) {
  if (*path != '/') return false;
  const struct stat status = status_of(path);
  return S_ISDIR(status.st_mode) && status.st_uid == process.auxiliary_value(AT_EUID);
}

const char* private_temporary_folder(const Process& process) {
  return join({"/tmp/omos-", Digits(process.auxiliary_value(AT_EUID))});
}

Text user_root(const Process& process) {
  const Text settings = process.variable("XDG_CONFIG_HOME");
  const bool is_set = settings.starts_with('/');
  const Text top = is_set ? settings : process.variable("HOME");
  const char* root = join({top, is_set ? "" : "/.config", launch::user_blueprints});
  return top.starts_with('/') && status_of(root).st_mode != 0 ? root : "";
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
