// Finds this user's sockets and folders, by the rules of proto/user_paths.h.
#include "proto/folders.h"

#include "base/file_systems.h"
#include "base/files.h"
#include "base/variables.h"
#include "proto/pseudo_variables.h"
#include "proto/user_sockets.h"

namespace omos {
namespace {

constexpr bare::LibcCaller this_process;

std::string joined(const bare::SplitPath& path) {
  return std::string(path.head()).append(path.tail());
}

std::string absolute(const std::string& path) {
  return path.starts_with('/') ? path : path_from(real_path("."), path);
}

// Judged by the nearest folder that exists. Under sudo -E that is another user's.
bool can_make_own(const std::string& path) {
  if (!path.starts_with('/')) return false;
  const std::string nearest = nearest_existing(path);
  return bare::is_own_folder(this_process, nearest.c_str()) &&
         ::access(nearest.c_str(), W_OK) == 0 && !may_be_shared_with_other_machines(nearest);
}

// As bind and connect do: false, with errno set.
bool use_address(long call, int socket, const std::string& path) {
  const long result = bare::call_with_address<bare::LibcCaller>(call, socket, path);
  if (result == bare::socket_name_too_long)
    throw Error(Status::failed,
                path + ": the last part of a socket's path may have at most 80 bytes");
  errno = static_cast<int>(-result);
  return result == 0;
}

}  // namespace

std::string private_temporary_folder() {
  return joined(bare::private_temporary_folder(this_process));
}

launch::RootIdentity own_root_identity() { return bare::root_identity(this_process); }

std::string launch_socket_path() {
  return absolute(joined(bare::socket_path(this_process, own_root_identity())));
}

std::string cache_folder() {
  if (const std::string chosen = variable("OMOS_CACHE_DIR"); !chosen.empty())
    return absolute(chosen);
  if (const std::string caches = variable("XDG_CACHE_HOME"); !caches.empty())
    if (can_make_own(caches + "/omos")) return caches + "/omos";
  if (const std::string home = variable("HOME"); is_folder(home))
    if (can_make_own(home + "/.cache/omos")) return home + "/.cache/omos";
  return private_temporary_folder() + "/cache";
}

std::string configuration_folder() { return joined(bare::configuration_folder(this_process)); }

std::string data_folder() { return joined(bare::data_folder(this_process)); }

std::vector<std::string> user_root_variables() {
  const std::string root = joined(bare::user_blueprint_root(this_process));
  if (root.empty() || !exists(root)) return {};
  return {fmt::format("{}={}", launch::user_root_variable, root)};
}

void make_own_folder(const std::string& path) {
  make_folders(path);
  const struct stat status = bare::status_for<bare::LibcCalls>(path.c_str());
  if (status.st_mode == 0) fail_errno("{}", path);
  if (status.st_uid != bare::LibcCaller::user() && status.st_uid != 0)
    throw Error(Status::failed, path + " belongs to another user");
}

ucred peer_of(int socket) { return bare::peer_for<bare::LibcCaller>(socket); }

bool peer_is_this_user(int socket) {
  static const uid_t user = bare::LibcCaller::user();
  return peer_of(socket).uid == user;
}

bool bind_to(int socket, const std::string& path) { return use_address(SYS_bind, socket, path); }
bool connect_to(int socket, const std::string& path) {
  return use_address(SYS_connect, socket, path);
}

}  // namespace omos
