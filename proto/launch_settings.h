// The settings of a launch that select an image.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace omos {

struct LaunchSettings {
  std::string file;  // absolute
  std::string working_folder;
  std::vector<std::string> variables;  // the keyed ones, as NAME=VALUE
  uint64_t stack_limit = 0;

  // What the loader would send for `file` from this process.
  static LaunchSettings current(const std::string& file);
};

}  // namespace omos
