// Decides whether a launch that can do without an image is worth a build.
//
// A build costs as much as a hundred launches, so it pays only if its image is used and is not
// evicted at once. Launches that wait for their image always get their build.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "base/inputs.h"
#include "cache/entry.h"
#include "server/daemon/event_loop.h"

namespace omos::daemon {

class Backoff {
 public:
  struct BuildCandidate {
    std::string key;
    std::string file;
    FileStamp stamp;                // of the file; a new one starts the count of launches again
    uint64_t least_launches = 1;    // of this key, whatever else is known
    uint64_t earlier_launches = 0;  // that count towards those, as other daemons saw them too
    std::vector<std::string> ids;   // that its image may have had in the cache
  };

  // Counts the launch. If it returns nothing the caller orders a build, which counts as unused
  // until note_use().
  std::optional<cache::RecordedRefusal> why_not_build(const BuildCandidate& candidate,
                                                      Clock::time_point now);
  // An image was launched for the first time. It was ordered under one of these keys.
  void note_use(const std::vector<std::string>& keys);
  void note_eviction(const std::string& id, Clock::time_point now);
  // There may be room now, so evicted images get another chance.
  void forget_evictions() { evictions_.clear(); }

 private:
  struct Launches {
    FileStamp stamp;
    uint64_t count = 0;
  };
  struct UnusedBuild {
    std::string key;
    std::string file;
    Clock::time_point ordered;
  };
  struct Eviction {
    Clock::time_point until;
    int count = 0;
  };

  uint64_t launches_needed(const std::string& file, Clock::time_point now);

  std::unordered_map<std::string, Launches> launches_;   // by key
  std::vector<UnusedBuild> unused_;                      // oldest first
  std::unordered_map<std::string, Eviction> evictions_;  // by id
};

}  // namespace omos::daemon
