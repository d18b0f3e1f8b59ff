// Where this user's sockets and folders are, and how to reach a socket whose path is long.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <string>
#include <vector>

#include "base/fd.h"
#include "proto/launch.h"

namespace omos {

// For the socket and the cache, when the environment names no better place.
std::string private_temporary_folder();

// Which root folder and mount namespace this process has.
launch::RootIdentity own_root_identity();

// $OMOS_SOCKET, else a name for this root folder and mount namespace under the runtime folder.
std::string launch_socket_path();
inline std::string control_socket_path(const std::string& launch_socket) {
  return launch_socket + ".ctl";
}
// For the blueprints that `--with` and `--fastest` stand for.
inline std::string generated_folder(const std::string& launch_socket) {
  return launch_socket + ".with";
}
// Beside the socket, so that a cache that cannot be written can still be complained about.
inline std::string log_path(const std::string& launch_socket) { return launch_socket + ".log"; }

// $OMOS_CACHE_DIR, else $XDG_CACHE_HOME/omos, else ~/.cache/omos, else a private folder under /tmp.
// The middle two count only if this user owns and can write them, and no other machine uses them.
// Nothing is created; see also cache/location.h.
std::string cache_folder();

// $XDG_CONFIG_HOME, else ~/.config; empty if neither is an absolute path.
std::string configuration_folder();
// Likewise $XDG_DATA_HOME, else ~/.local/share.
std::string data_folder();
// The variable that tells a build of this process's own namespace root, or none if that is absent.
std::vector<std::string> user_root_variables();

// Makes the folder, with mode 0700, if it is missing. Throws unless this user or root owns it.
void make_own_folder(const std::string& path);

// The process at the other end. If it is not known: process 0, and no valid user or group.
ucred peer_of(int socket);
bool peer_is_this_user(int socket);

// As bind and connect, but a path that is too long goes through its folder's descriptor. Both set
// errno if they return false.
bool bind_to(int socket, const std::string& path);
bool connect_to(int socket, const std::string& path);

}  // namespace omos
