// Decides whether `--except`, or the setting `except`, has one of a job's programs run natively.
#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "proto/launch_settings.h"
#include "server/daemon/config/path_pattern.h"

namespace omos::daemon {

// Removes a request's own patterns from its variables, so that they are no part of the key.
std::vector<std::string> take_except_patterns(LaunchSettings& launch);

class ExceptedPrograms {
 public:
  // The first pattern that matches the file or its real path, or "". Throws for a bad pattern.
  std::string matching_pattern(const std::string& file, const std::vector<std::string>& requested,
                               std::span<const PathPattern> configured);

 private:
  std::unordered_map<std::string, PathPattern> compiled_;  // by text
};

}  // namespace omos::daemon
