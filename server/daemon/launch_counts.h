// A program that runs once in each short job never reaches job-threshold within one daemon's life.
// So the launches of a job's programs that found no image are also counted in the cache's index.
#pragma once

#include <map>
#include <string>

#include "server/daemon/cache_manager.h"

namespace omos::daemon {

class LaunchCounts {
 public:
  explicit LaunchCounts(CacheManager& cache_manager) : cache_manager_(cache_manager) {}

  // Counts a launch, in memory. Returns how many came before it, under any daemon of this cache.
  uint64_t count(const std::string& key, const FileStamp& program);
  void save();

 private:
  struct Unsaved {
    std::string version;
    int64_t count = 0;
  };

  CacheManager& cache_manager_;
  std::map<std::string, Unsaved> unsaved_;  // by the key's digest
};

}  // namespace omos::daemon
