// While builds go unused, the number of launches that a key needs doubles. Each time that an image
// is evicted for room, the pause before its next build doubles.
#include "server/daemon/backoff.h"

#include <algorithm>

namespace omos::daemon {
namespace {

using namespace std::chrono_literals;

// So many unused builds, of one file or of all, double the launches that the next one needs.
constexpr size_t unused_step_of_file = 8;
constexpr size_t unused_step_of_all = 32;
constexpr auto unused_memory = 1h;
constexpr auto first_pause = 1min;
constexpr size_t max_doublings = 10;
constexpr size_t max_histories = 4096;

}  // namespace

uint64_t Backoff::launches_needed(const std::string& file, Clock::time_point now) {
  std::erase_if(unused_,
                [&](const UnusedBuild& build) { return build.ordered + unused_memory < now; });
  const size_t of_file = std::ranges::count(unused_, file, &UnusedBuild::file);
  const size_t steps = std::max(of_file / unused_step_of_file, unused_.size() / unused_step_of_all);
  return uint64_t{1} << std::min(steps, max_doublings);
}

std::optional<cache::RecordedRefusal> Backoff::why_not_build(const BuildCandidate& candidate,
                                                             Clock::time_point now) {
  for (const std::string& id : candidate.ids)
    if (const auto found = evictions_.find(id);
        found != evictions_.end() && now < found->second.until)
      return cache::RecordedRefusal{
          Reason::over_budget, Status::failed,
          "its image was evicted for room, and is not built again so soon; "
          "raise disk-budget or free some disk, or pin the program"};

  if (launches_.size() >= max_histories) launches_.clear();
  Launches& launches = launches_[candidate.key];
  // configure runs many different programs that are all called conftest.
  if (launches.stamp != candidate.stamp) launches = {candidate.stamp};
  launches.count =
      std::max(launches.count, std::min(candidate.earlier_launches, candidate.least_launches - 1));
  const uint64_t needed = launches_needed(candidate.file, now);
  if (++launches.count < std::max(needed, candidate.least_launches))
    return cache::RecordedRefusal{
        Reason::rarely_run, Status::failed,
        needed > candidate.least_launches
            ? "recent images went unused, so it gets one once it has run more "
              "often with these variables; omosctl build makes one now"
            : "it gets an image once it has run more often"};
  // If this image goes stale, the next launch is enough to rebuild it, unless backing off.
  launches.count = candidate.least_launches - 1;
  unused_.push_back({candidate.key, candidate.file, now});
  return std::nullopt;
}

void Backoff::note_use(const std::vector<std::string>& keys) {
  const auto latest = std::find_if(unused_.rbegin(), unused_.rend(), [&](const UnusedBuild& build) {
    return std::ranges::count(keys, build.key) != 0;
  });
  if (latest != unused_.rend()) unused_.erase(std::prev(latest.base()));
}

void Backoff::note_eviction(const std::string& id, Clock::time_point now) {
  if (evictions_.size() >= max_histories) evictions_.clear();
  Eviction& eviction = evictions_[id];
  eviction.until = now + first_pause * (1 << std::min<size_t>(eviction.count++, max_doublings));
}

}  // namespace omos::daemon
