// System calls and string helpers for code that runs without libc and without relocations.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace omos::bare {

using Text = std::string_view;

// Returns -errno on failure.
template <typename... Arguments>
inline long sys(long number, Arguments... arguments) {
  const long words[6] = {(long)arguments...};  // the cast takes integers and pointers alike
  register long fourth asm("r10") = words[3];
  register long fifth asm("r8") = words[4];
  register long sixth asm("r9") = words[5];
  asm volatile("syscall"
               : "+a"(number)
               : "D"(words[0]), "S"(words[1]), "d"(words[2]), "r"(fourth), "r"(fifth), "r"(sixth)
               : "rcx", "r11", "memory");
  return number;
}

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

// All zero where the call fails.
[[gnu::noinline]] inline struct stat status_of(const char* path, int flags = 0,
                                               long folder = AT_FDCWD) {
  struct stat status = {};
  sys(SYS_newfstatat, folder, path, &status, flags);
  return status;
}
inline struct stat status_of(long descriptor) { return status_of("", AT_EMPTY_PATH, descriptor); }

inline bool same_file(const struct stat& one, const struct stat& other) {
  return one.st_mode != 0 && one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

// A folder's path may lead elsewhere after a mount, or nowhere for lack of permission.
inline bool is_working_folder(const char* path) {
  return same_file(status_of(path), status_of("."));
}

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

// For a text that is known to be followed by a NUL.
inline const char* c_string(Text text) { return text.begin(); }

// Unlike substr, these cannot throw.
inline Text before(Text text, size_t position) {
  return {text.data(), position < text.size() ? position : text.size()};
}
inline Text from(Text text, size_t position) {
  text.remove_prefix(position < text.size() ? position : text.size());
  return text;
}

// Removes the first piece and its separator from `text`, and returns that piece.
inline Text take_piece(Text& text, char separator) {
  const Text piece = before(text, text.find(separator));
  text = from(text, piece.size() + 1);
  return piece;
}

// `list` is separated by spaces. An array of pointers would need relocations.
inline bool is_listed(Text word, Text list) {
  while (!list.empty())
    if (take_piece(list, ' ') == word) return true;
  return false;
}

// Such a path means another file, or none, to the daemon, and once descriptors are closed on exec.
inline bool is_of_this_process(Text path) {
  return path.starts_with("/proc/") || path.starts_with("/dev/fd/") || path.starts_with("/dev/std");
}

inline Text last_part(Text path) { return from(path, path.rfind('/') + 1); }
inline Text folder_part(Text path) { return before(path, path.rfind('/') + 1); }  // with its slash

class Digits {
 public:
  [[gnu::noinline]] explicit Digits(uint64_t value, unsigned base = 10) {
    do digits_[--start_] = "0123456789abcdef"[value % base];
    while ((value /= base) != 0);
  }
  operator Text() const { return {digits_ + start_, sizeof digits_ - start_}; }

 private:
  char digits_[20];
  size_t start_ = sizeof digits_;
};

// Writes `text` and a NUL, and returns the address of the NUL.
inline char* append(char* end, Text text) {
  std::memcpy(end, text.data(), text.size());
  end[text.size()] = 0;
  return end + text.size();
}

}  // namespace omos::bare
