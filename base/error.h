// Failures that end a request, each with the exit status that the user sees.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <stdexcept>
#include <string>
#include <utility>

namespace omos {

enum class Status : int { failed = 125, unbuildable = 126, not_found = 127 };

class Error : public std::runtime_error {
 public:
  Error(Status status, const std::string& message, int number = 0)
      : runtime_error(message), status_(status), number_(number) {}
  Status status() const { return status_; }
  int number() const { return number_; }  // errno, if a system call failed; else 0

 private:
  Status status_;
  int number_;
};

[[noreturn]] void throw_system_error(int number, const std::string& subject);

// The input is at fault.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(Status::unbuildable, fmt::format(format, std::forward<Args>(args)...));
}

// A system call failed; errno's text is appended, and ENOENT gives Status::not_found.
template <typename... Args>
[[noreturn]] void fail_errno(fmt::format_string<Args...> format, Args&&... args) {
  const int number = errno;
  throw_system_error(number, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace omos
