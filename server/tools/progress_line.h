// Shows what a long evaluation is doing, on one line of a terminal that is rewritten in place.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <string>
#include <string_view>

#include "base/clock.h"

namespace omos::tools {

class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (is_shown_) std::fputs("\r\033[K", stderr);
  }

  void show(std::string_view stage) {
    if (!is_terminal_ || Clock::now() - began_ <= std::chrono::milliseconds(500)) return;
    // A line that wrapped could not be rewritten.
    constexpr size_t longest = 60;
    std::string line(stage.substr(0, longest));
    for (char& c : line) c = static_cast<unsigned char>(c) < ' ' ? '?' : c;
    std::fprintf(stderr, "\romosctl: %s\033[K", line.c_str());
    is_shown_ = true;
  }

 private:
  bool is_terminal_ = ::isatty(STDERR_FILENO) == 1;
  Clock::time_point began_ = Clock::now();
  bool is_shown_ = false;
};

}  // namespace omos::tools
