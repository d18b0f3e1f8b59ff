// Finds this user's sockets and cache. The loader has its own copy of the socket's rule.
#include "client-lib/control/folders.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cstdlib>

#include "base/files.h"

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
  return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == ::geteuid();
}

// Judged by the nearest folder that exists. Under sudo -E that is another user's.
bool can_make_own(std::string path) {
  if (!path.starts_with('/')) return false;
  while (path != "/" && !exists(path)) path = folder_of(path);
  return is_own_folder(path) && ::access(path.c_str(), W_OK) == 0;
}

}  // namespace

std::string private_temporary_folder() { return fmt::format("/tmp/omos-{}", ::geteuid()); }

std::string launch_socket_path() {
  if (const std::string chosen = variable("OMOS_SOCKET"); !chosen.empty()) return absolute(chosen);
  const std::string runtime = variable("XDG_RUNTIME_DIR");
  const RootIdentity root = root_identity();
  return fmt::format(
      "{}/{:x}-{:x}.sock",
      is_own_folder(runtime) ? absolute(runtime) + "/omos" : private_temporary_folder(), root.mount,
      root.inode);
}

RootIdentity root_identity() {
  struct statx root{};
  ::statx(AT_FDCWD, "/", 0, STATX_MNT_ID | STATX_INO, &root);
  return {root.stx_mnt_id, root.stx_ino};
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

void make_own_folder(const std::string& path) {
  make_folders(path);
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) fail_errno("{}", path);
  if (status.st_uid != ::geteuid() && status.st_uid != 0)
    throw Error(Status::failed, path + " belongs to another user");
}

bool peer_is_this_user(int socket) {
  static const uid_t user = ::geteuid();
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == user;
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
