// Finds this user's sockets and cache. The loader has its own copy of the socket's rule.
#include "proto/folders.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cstdlib>

#include "base/file_systems.h"
#include "base/files.h"
#include "bootstrap-loader/freestanding/root.h"
#include "proto/pseudo_variables.h"

namespace omos {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string absolute(const std::string& path) {
  return path.starts_with('/') ? path : path_from(real_path("."), path);
}

bool is_own_folder(const std::string& path) {
  struct stat status{};
  return path.starts_with('/') && ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == ::geteuid();
}

// Judged by the nearest folder that exists. Under sudo -E that is another user's.
bool can_make_own(const std::string& path) {
  if (!path.starts_with('/')) return false;
  const std::string nearest = nearest_existing(path);
  return is_own_folder(nearest) && ::access(nearest.c_str(), W_OK) == 0 &&
         !may_be_shared_with_other_machines(nearest);
}

}  // namespace

std::string private_temporary_folder() { return fmt::format("/tmp/omos-{}", ::geteuid()); }

std::string launch_socket_path() {
  if (const std::string chosen = variable("OMOS_SOCKET"); !chosen.empty()) return absolute(chosen);
  const std::string runtime = variable("XDG_RUNTIME_DIR");
  return path_from(is_own_folder(runtime) ? runtime + "/omos" : private_temporary_folder(),
                   bare::SocketName(bare::root_identity()).text);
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

std::string configuration_folder() {
  if (std::string folder = variable("XDG_CONFIG_HOME"); folder.starts_with('/')) return folder;
  const std::string home = variable("HOME");
  return home.starts_with('/') ? home + "/.config" : "";
}

std::vector<std::string> user_root_variables() {
  const std::string folder = configuration_folder();
  if (folder.empty() || !exists(folder + launch::user_blueprints)) return {};
  return {fmt::format("{}={}{}", launch::user_root_variable, folder, launch::user_blueprints)};
}

void make_own_folder(const std::string& path) {
  make_folders(path);
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) fail_errno("{}", path);
  if (status.st_uid != ::geteuid() && status.st_uid != 0)
    throw Error(Status::failed, path + " belongs to another user");
}

ucred peer_of(int socket) {
  ucred peer{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof peer;
  ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

bool peer_is_this_user(int socket) {
  static const uid_t user = ::geteuid();
  return peer_of(socket).uid == user;
}

SocketAddress::SocketAddress(const std::string& path) {
  std::string name = path;
  if (name.size() >= sizeof address_.sun_path) {
    folder_.reset(::open(folder_of(path).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    name = fmt::format("/proc/self/fd/{}/{}", folder_.get(), name_of(path));
  }
  if (name.size() >= sizeof address_.sun_path)
    throw Error(Status::failed,
                path + ": the last part of a socket's path may have at most 80 bytes");
  address_.sun_family = AF_UNIX;
  name.copy(address_.sun_path, name.size());
}

bool SocketAddress::bind(int socket) const {
  return ::bind(socket, reinterpret_cast<const sockaddr*>(&address_), sizeof address_) == 0;
}

bool SocketAddress::connect(int socket) const {
  return ::connect(socket, reinterpret_cast<const sockaddr*>(&address_), sizeof address_) == 0;
}

}  // namespace omos
