// Files and system calls for code that runs without libc and without relocations.
#pragma once

#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cerrno>

#include "bootstrap-loader/freestanding/machine.h"
#include "proto/user_paths.h"

namespace omos::bare {

[[noreturn]] inline void leave(int status) {
  sys(SYS_exit_group, status);
  __builtin_unreachable();
}

// An owned descriptor, or the error that kept it from being opened.
class File {
 public:
  // O_NONBLOCK keeps a FIFO from holding us up.
  explicit File(const char* path, int flags = O_RDONLY, long folder = AT_FDCWD)
      : number_(sys(SYS_openat, folder, path, flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (number_ >= 0) sys(SYS_close, number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  long number() const { return number_; }
  long read(void* buffer, size_t size, uint64_t offset) const {
    return sys(SYS_pread64, number_, buffer, size, offset);
  }

 private:
  long number_;
};

// How the rules of proto/user_paths.h make system calls without libc.
struct BareCalls {
  template <typename... Arguments>
  static long system_call(long number, Arguments... arguments) {
    return sys(number, arguments...);
  }
};

// All zero where the call fails.
inline struct stat status_of(const char* path, int flags = 0, long folder = AT_FDCWD) {
  return status_for<BareCalls>(path, flags, folder);
}
inline struct stat status_of(long descriptor) { return status_of("", AT_EMPTY_PATH, descriptor); }

inline bool same_file(const struct stat& one, const struct stat& other) {
  return one.st_mode != 0 && one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

inline bool is_same_file(const char* one, const char* other) {
  return same_file(status_of(one), status_of(other));
}
inline bool exists(const char* path) { return status_of(path).st_mode != 0; }

// A folder's path may lead elsewhere after a mount, or nowhere for lack of permission.
inline bool is_working_folder(const char* path) { return is_same_file(path, "."); }

[[gnu::noinline]] inline uint64_t limit_of(int resource) {
  rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  sys(SYS_prlimit64, 0, resource, 0, &limit);
  return limit.rlim_cur;
}

inline bool has_peer_read_all(long socket) {
  int unread = 0;
  sys(SYS_ioctl, socket, SIOCOUTQ, &unread);
  return unread == 0;
}

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

inline int64_t nanoseconds(timespec time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

constexpr uint64_t page_below(uint64_t address) { return address & ~(page_size - 1); }
constexpr uint64_t page_above(uint64_t address) { return page_below(address + page_size - 1); }

// Such a path means another file, or none, to the daemon, and once descriptors are closed on exec.
inline bool is_of_this_process(Text path) {
  return path.starts_with("/proc/") || path.starts_with("/dev/fd/") || path.starts_with("/dev/std");
}

}  // namespace omos::bare
