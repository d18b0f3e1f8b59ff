// The rules for where a user's socket and folders are. The loader, libomos, omosctl and the daemon
// must all come to the same paths, so all use these; nothing here throws, allocates or needs a
// relocation. Programs that have the C++ library call them through proto/folders.h.
//
// A `Caller` is the process that asks. It is a LibcCaller, except in the loader, which has no libc
// and supplies the same three members itself.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "proto/bare_text.h"
#include "proto/launch.h"

namespace omos::bare {

struct LibcCalls {
  // Returns -errno on failure.
  template <typename... Arguments>
  static long system_call(long number, Arguments... arguments) {
    const long result = ::syscall(number, (long)arguments...);  // integers and pointers alike
    return result < 0 ? -errno : result;
  }
};

struct LibcCaller {
  using Calls = LibcCalls;

  // Followed by a NUL. Empty if it is unset.
  static Text variable(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
  }
  // Not geteuid(), which says 0 under fakeroot, while the kernel goes by the true user.
  static uid_t user() { return Calls::system_call(SYS_geteuid); }
};

// All zero where the call fails.
template <typename Calls>
[[gnu::noinline]] struct stat status_for(const char* path, int flags = 0, long folder = AT_FDCWD) {
  struct stat status = {};
  Calls::system_call(SYS_newfstatat, folder, path, &status, flags);
  return status;
}

// Whether the path is absolute, and names a folder of this user's.
template <typename Caller>
bool is_own_folder(const Caller& caller, const char* path) {
  if (*path != '/') return false;
  const struct stat status = status_for<typename Caller::Calls>(path);
  return S_ISDIR(status.st_mode) && status.st_uid == caller.user();
}

template <typename Caller>
launch::RootIdentity root_identity(const Caller&) {
  struct statx root = {};
  if (Caller::Calls::system_call(SYS_statx, AT_FDCWD, "/", 0, STATX_MNT_ID | STATX_INO, &root) == 0)
    return {root.stx_mnt_id, uint64_t{root.stx_dev_major} << 32 | root.stx_dev_minor, root.stx_ino};
  const struct stat status =
      status_for<typename Caller::Calls>("/");  // statx is missing, or denied
  return {0, status.st_dev, status.st_ino};
}

// A path in two parts, for the caller to join in memory of its own.
class SplitPath {
 public:
  explicit SplitPath(Text head = {}) : head_(head) {}

  Text head() const { return head_; }                // a variable's value, of any length
  Text tail() const { return {tail_, tail_size_}; }  // what the rule has added
  bool empty() const { return head_.empty() && tail_size_ == 0; }
  // Only for the short, fixed pieces of the rules below.
  void add(Text piece) { tail_size_ = append(tail_ + tail_size_, piece) - tail_; }

 private:
  Text head_;
  size_t tail_size_ = 0;
  char tail_[80];  // the longest is /tmp/omos-UID/MOUNT-DEVICE-INODE.sock, with 76 bytes
};

// For the socket and the cache, where the environment names no better place.
template <typename Caller>
SplitPath private_temporary_folder(const Caller& caller) {
  SplitPath path;
  path.add("/tmp/omos-");
  path.add(Digits(caller.user()));
  return path;
}

// $OMOS_SOCKET, which may be relative and has no tail. Otherwise a name for the root folder, since
// a daemon serves only processes that see the same files: in $XDG_RUNTIME_DIR/omos if that variable
// names a folder of this user's, which under `su` it does not, or else in the private one in /tmp.
template <typename Caller>
SplitPath socket_path(const Caller& caller, const launch::RootIdentity& root) {
  const Text chosen = caller.variable("OMOS_SOCKET");
  const Text runtime = caller.variable("XDG_RUNTIME_DIR");
  const bool is_in_tmp = chosen.empty() && !is_own_folder(caller, c_string(runtime));
  SplitPath path =
      is_in_tmp ? private_temporary_folder(caller) : SplitPath(chosen.empty() ? runtime : chosen);
  if (!chosen.empty()) return path;
  if (!is_in_tmp) path.add("/omos");
  const char* separator = "/";
  for (const uint64_t number : {root.mount, root.device, root.inode}) {
    path.add(separator);
    path.add(Digits(number, 16));
    separator = "-";
  }
  path.add(".sock");
  return path;
}

// The XDG rule: the variable if it is absolute, else `under_home` below $HOME if that is. Otherwise
// empty.
template <typename Caller>
SplitPath xdg_folder(const Caller& caller, const char* variable, const char* under_home) {
  const Text chosen = caller.variable(variable);
  const bool is_chosen = chosen.starts_with('/');
  const Text top = is_chosen ? chosen : caller.variable("HOME");
  SplitPath path(top.starts_with('/') ? top : Text());
  if (!is_chosen && !path.empty()) path.add(under_home);
  return path;
}

template <typename Caller>
SplitPath configuration_folder(const Caller& caller) {
  return xdg_folder(caller, "XDG_CONFIG_HOME", "/.config");
}

template <typename Caller>
SplitPath data_folder(const Caller& caller) {
  return xdg_folder(caller, "XDG_DATA_HOME", "/.local/share");
}

// The user's own root of the blueprint namespace, which need not exist. Empty if there is no home.
template <typename Caller>
SplitPath user_blueprint_root(const Caller& caller) {
  SplitPath path = configuration_folder(caller);
  if (!path.empty()) path.add("/omos/blueprints");
  return path;
}

}  // namespace omos::bare
