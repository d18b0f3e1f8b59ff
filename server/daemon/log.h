// The daemon's log: a file of bounded size, with one predecessor.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace omos::daemon {

// In the foreground, lines also go to standard error. Otherwise standard error, which the workers
// share, goes to the file.
void open_log(const std::string& path, bool foreground);
void limit_log(uint64_t bytes);
void write_log(std::string line) noexcept;

template <typename... Args>
void log(fmt::format_string<Args...> format, Args&&... args) {
  write_log(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace omos::daemon
