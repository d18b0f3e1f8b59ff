// A build in a process of its own, `omosd --worker`: it may crash, hang or trace without harm to
// the daemon.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "cache/entry.h"
#include "proto/frames.h"
#include "server/daemon/event_loop.h"

namespace omos::daemon {

struct BuildTask {
  LaunchSettings launch;
  std::string state_folder;
  std::string work_folder;  // where the regions end up, named by digest
  uint64_t memory_limit = 0;
  bool low_priority = false;
  std::vector<cache::Dependency> earlier_inputs;  // of the image that this one replaces
};

struct TaskResult {
  cache::Entry entry;
  std::string report;
  std::string changed_input;  // if set, the rest is worthless
};

constexpr int out_of_memory_status = 3;

// The worker's side. Returns its exit status.
int run_worker();

// The daemon's side. The worker leads a session, which holds all that it starts.
class Worker {
 public:
  using Progress = std::function<void(const std::string& stage)>;

  Worker(EventLoop& loop, const BuildTask& task, Progress progress);
  // Ends the whole group, and reports no more progress.
  void kill();
  // The wait status, once it has ended. What it started is killed then.
  std::optional<int> reap();
  std::optional<TaskResult>& result() { return result_; }
  // Processor time of the worker itself.
  Clock::duration time_used() const;

 private:
  void read_events();

  Progress progress_;
  std::optional<Watch> channel_;
  FrameReader reader_;
  pid_t pid_ = 0;
  std::optional<TaskResult> result_;
};

}  // namespace omos::daemon
