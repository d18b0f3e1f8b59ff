// Builds are expensive, and many launches may ask for the same one at once. This queue runs one
// build for each key however many ask, starts those that somebody waits for first, and ends those
// that exceed the time limit.
//
// Builds that nobody waits for run one at a time, on processor time that nothing else wants. An
// ordinary user cannot raise a priority again, so such a build that gets too little time once it is
// needed is killed, and starts over at the normal priority.
//
// A launch that has fallen back should find an image next time, also in a job that keeps every
// processor busy. So its build hurries: it waits for no build on idle time, and has the normal
// priority unless its worker finds that it will be a long one.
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
  enum class Kind {
    result,   // the worker sent an image or a refusal
    killed,   // by a signal whose cause may lie outside, and need not come again
    failure,  // it crashed, exited, met a limit or could not start, and would do so again
  };

  Kind kind = Kind::failure;
  TaskResult result;  // otherwise with a refusal that says what happened
};

BuildEnd failed_build(Reason reason, const std::string& message,
                      BuildEnd::Kind kind = BuildEnd::Kind::failure);

struct BuildOrder {
  LaunchSettings launch;
  std::string changed_input;  // that made the last image stale
  bool may_be_quick = false;
  bool hurries = false;
  bool is_in_use = false;  // if the image is a quick one, the full one follows at once
  int attempt = 0;         // how many builds before this one were discarded
};

struct Build : BuildOrder {
  std::vector<ImageQueryPtr> queries;
  uint64_t orders = 0;  // of those that nobody waits for, the most wanted starts first
  Clock::time_point ordered = Clock::now();

  Clock::time_point started;
  uint64_t generation = 0;  // of the CacheManager
  bool low_priority = false;
  bool started_in_a_hurry = false;
  std::string stage;
  std::shared_ptr<cache::WorkFolder> folder;
  FileStamp last_trim;  // of the derived files, when it started
  Fd trim_lock;         // keeps those from being trimmed, if this is not the first attempt
  std::unique_ptr<Worker> worker;
  std::optional<BuildEnd> end;  // while it waits for the index's lock

  bool awaited() const;
};

class Builds {
 public:
  using OnBuildEnd = std::function<void(Build&, BuildEnd&)>;

  Builds(EventLoop& loop, const Config& config, CacheManager& cache_manager,
         StartWorker start_worker, OnBuildEnd on_end);

  // Joins the build for these settings if there is one. False if too many are queued.
  bool order(const BuildOrder& order, const ImageQueryPtr& waiter = nullptr);
  bool under_way(const LaunchSettings& launch) const;
  size_t running() const;
  size_t queued() const { return builds_.size() - running(); }
  // For a daemon that is about to be stopped. The builds that were ordered run as if somebody
  // waited for them, and no more are taken for launches that do not wait.
  void wind_down();
  void shut_down();

 private:
  using BuildIterator = std::list<Build>::iterator;

  bool is_urgent(const Build& build) const { return is_winding_down_ || build.awaited(); }
  void join(Build& build, const BuildOrder& order);
  void schedule();
  bool has_room_in_background(const Build& build) const;
  bool needs_higher_priority(const Build& build) const;
  void supervise();
  void try_to_start(BuildIterator position);
  void start(Build& build);
  void stop_worker(Build& build);
  void reap();
  void finish_ended();
  bool is_out_of_time(const Build& build) const;
  void finish(BuildIterator position, BuildEnd end);
  void discard(std::shared_ptr<cache::WorkFolder> folder);
  BuildEnd describe_failure(int status, const std::string& stage) const;

  EventLoop& loop_;
  const Config& config_;
  CacheManager& cache_manager_;
  StartWorker start_worker_;
  OnBuildEnd on_end_;
  Timer timer_;
  bool is_winding_down_ = false;
  std::list<Build> builds_;  // oldest first
  std::unordered_map<std::string, BuildIterator> by_key_;
  // Until they are reaped, since they may still write in their folders.
  std::list<std::pair<std::unique_ptr<Worker>, std::shared_ptr<cache::WorkFolder>>> killed_;
};

}  // namespace omos::daemon
