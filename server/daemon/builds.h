// Schedules builds: one for each key however many ask, those that somebody waits for first.
//
// The others run one at a time, on processor time that nothing else wants. An ordinary user cannot
// raise a priority again, so one that starves while it is needed starts over at the normal one.
#pragma once

#include <list>
#include <memory>
#include <unordered_map>

#include "server/daemon/cache_manager.h"
#include "server/daemon/worker.h"

namespace omos::daemon {

// Launches with one key share a build.
inline std::string key_for(const LaunchSettings& launch) {
  return key_of(launch, cache::KeyScope::any_folder);
}

struct BuildEnd {
  enum class Kind { result, killed, failure };

  Kind kind = Kind::failure;
  TaskResult result;  // otherwise with a refusal that says what happened
};

struct Build {
  LaunchSettings launch;
  std::string changed_input;
  int attempt = 0;
  std::vector<ImageQueryPtr> queries;
  Clock::time_point ordered = Clock::now();

  Clock::time_point started;
  uint64_t generation = 0;
  bool low_priority = false;
  std::string stage;
  std::shared_ptr<cache::WorkFolder> folder;
  FileStamp last_trim;  // of the derived files, when it started
  Fd shield;            // for those, if this is not the first attempt
  std::unique_ptr<Worker> worker;
  std::optional<BuildEnd> end;  // while it waits for the index's lock

  bool awaited() const;
};

class Builds {
 public:
  using Finished = std::function<void(Build&, BuildEnd&)>;

  Builds(EventLoop& loop, const Config& config, CacheManager& cache_manager, Finished finished);

  // Joins the build for these settings if there is one. False if too many are queued.
  bool order(const LaunchSettings& launch, const std::string& changed_input, int attempt,
             const ImageQueryPtr& waiter);
  bool under_way(const LaunchSettings& launch) const;
  size_t running() const;
  size_t queued() const { return builds_.size() - running(); }
  void shut_down();

 private:
  using Place = std::list<Build>::iterator;

  void schedule();
  void supervise();
  void start(Build& build);
  void stop_worker(Build& build);
  void reap();
  void finish_ended();
  bool is_out_of_time(const Build& build) const;
  void finish(Place place, BuildEnd end);
  void discard(std::shared_ptr<cache::WorkFolder> folder);
  BuildEnd describe_death(int status, const std::string& stage) const;

  EventLoop& loop_;
  const Config& config_;
  CacheManager& cache_manager_;
  Finished finished_;
  Timer timer_;
  std::list<Build> builds_;  // oldest first
  std::unordered_map<std::string, Place> by_key_;
  std::list<std::pair<std::unique_ptr<Worker>, std::shared_ptr<cache::WorkFolder>>> dying_;
};

}  // namespace omos::daemon
