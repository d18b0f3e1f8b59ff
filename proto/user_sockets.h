// Reaches a Unix socket, and makes sure that it is this user's. Like proto/user_paths.h, which
// explains `Caller`, this is shared by the loader and all other programs.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <climits>

#include "proto/user_paths.h"

namespace omos::bare {

// Results beside 0 and -errno.
constexpr long socket_is_foreign = 1;  // the socket, its folder or its listener is another user's
constexpr long socket_name_too_long = 2;  // the last part of the path does not fit in an address

// The process at the other end. If it is not known: process 0, and no valid user or group.
template <typename Caller>
ucred peer_for(long socket) {
  ucred peer = {0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof peer;
  Caller::Calls::system_call(SYS_getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

// Calls `use` with the folder of `path` as a C string, which lies on the stack.
template <typename Use>
auto with_folder_of(Text path, Use use) {
  Text folder = before(folder_part(path), PATH_MAX + 1);  // the kernel refuses one that is cut
  if (folder.size() > 1) folder.remove_suffix(1);
  auto* const copy = static_cast<char*>(__builtin_alloca(folder.size() + 2));
  append(copy, folder.empty() ? "." : folder);
  return use(copy);
}

// Makes `call`, which is SYS_bind or SYS_connect. An address holds only 107 bytes, so a longer path
// goes through a descriptor of its folder.
template <typename Caller>
long call_with_address(long call, long socket, Text path) {
  sockaddr_un address = {AF_UNIX, {}};
  char* end = address.sun_path;
  long folder = -1;
  if (path.size() >= sizeof address.sun_path) {
    folder = with_folder_of(path, [](const char* name) {
      return Caller::Calls::system_call(SYS_openat, AT_FDCWD, name,
                                        O_PATH | O_DIRECTORY | O_CLOEXEC);
    });
    if (folder < 0) return folder;
    end = append(append(append(end, "/proc/self/fd/"), Digits(folder)), "/");
    path = last_part(path);
  }
  long result = socket_name_too_long;
  if (end - address.sun_path + path.size() < sizeof address.sun_path) {
    append(end, path);
    result = Caller::Calls::system_call(call, socket, &address, sizeof address);
  }
  if (folder >= 0) Caller::Calls::system_call(SYS_close, folder);
  return result;
}

// Another user who owns the folder or the socket could put a daemon of their own there. A default
// folder must be this user's, and no link to one that another user could turn elsewhere. A folder
// that the user chose may also be root's, as /tmp is. Returns 0, -ENOENT or socket_is_foreign.
template <typename Caller>
long check_socket_owners(const Caller& caller, const char* path, bool is_default) {
  const struct stat folder = with_folder_of(path, [&](const char* name) {
    return status_for<typename Caller::Calls>(name, is_default ? AT_SYMLINK_NOFOLLOW : 0);
  });
  if (folder.st_mode == 0) return -ENOENT;
  if (folder.st_uid != caller.user() && (is_default || folder.st_uid != 0))
    return socket_is_foreign;
  const struct stat status = status_for<typename Caller::Calls>(path);
  if (status.st_mode == 0) return -ENOENT;
  return status.st_uid == caller.user() ? 0 : socket_is_foreign;
}

// Connects `socket` to `path`, and checks that this user listens there.
template <typename Caller>
long connect_to_own(const Caller& caller, long socket, const char* path) {
  if (const long error = call_with_address<Caller>(SYS_connect, socket, path)) return error;
  return peer_for<Caller>(socket).uid == caller.user() ? 0 : socket_is_foreign;
}

}  // namespace omos::bare
