// The daemon's settings: defaults, then the configuration file, then OMOS_* variables.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "server/daemon/config/path_pattern.h"

namespace omos {

namespace control {
class ConfigDescription;
}

struct Config {
  // Sizes are in bytes, times in seconds.
  uint64_t disk_budget = 4ULL << 30;
  uint64_t memory_budget = 512ULL << 20;
  uint64_t rerandomize_after = 14ULL * 86400;  // 0: never
  uint64_t idle_exit = 1800;                   // 0: never
  uint64_t relink_idle_exit = 600;             // 0: never
  uint64_t build_time_limit = 300;
  uint64_t build_memory_limit = 4ULL << 30;
  uint64_t max_builds = 4;
  uint64_t max_connections = 512;
  uint64_t job_threshold = 2;
  uint64_t log_size = 1ULL << 20;
  uint64_t rebuild_on_change = 1;
  std::vector<PathPattern> except;

  std::string file;                            // which need not exist
  std::map<std::string, std::string> origins;  // by setting, for those not at their default
  std::vector<std::string> problems;           // "FILE:LINE: cause"; such a line is ignored
};

// Reads $OMOS_CONFIG, else $XDG_CONFIG_HOME/omos/config, else ~/.config/omos/config. Never throws:
// a mistake in it must not keep a program from starting.
Config load_config();

control::ConfigDescription describe_config(const Config& config);

}  // namespace omos
