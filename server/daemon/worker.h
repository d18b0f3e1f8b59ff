// A build parses the user's files, traces ld.so and may run plugin passes, so it can crash, hang or
// use up memory. Each build therefore runs in a process of its own, `omosd --worker`, and a failure
// costs only the requests that wait for it. The two talk in the messages of proto/records.proto.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "cache/entry.h"
#include "proto/frames.h"
#include "server/daemon/event_loop.h"

namespace omos::records {
class BuildTask;
}

namespace omos::daemon {

constexpr int worker_channel_fd = 3;
constexpr int out_of_memory_status = 3;

struct BuildTask {
  LaunchSettings launch;
  std::string state_folder;
  std::string work_folder;  // where the regions end up, named by digest
  uint64_t memory_limit = 0;
  bool low_priority = false;
  bool may_be_quick = false;
  bool hurries = false;  // the priority is lowered only if the build turns out to be a long one
  std::vector<cache::Dependency> earlier_inputs;  // of the image that this one replaces
};

struct TaskResult {
  cache::Entry entry;
  std::string report;
  std::string changed_input;  // if set, it changed during the build, and the rest is worthless
  int error_number = 0;       // the errno behind the entry's refusal, or 0
};

struct WorkerExit {
  std::optional<TaskResult> result;  // nothing if it did not get that far
  int wait_status = 0;
};

// A running build, as the daemon sees it. Its end is announced by SIGCHLD.
class Worker {
 public:
  virtual ~Worker() = default;
  // Ends it and all that it started. It reports no more stages, but must still be reaped.
  virtual void kill() = 0;
  // Nothing while it runs. Once it has ended, what it started is killed.
  virtual std::optional<WorkerExit> reap() = 0;
  // Processor time of the worker itself.
  virtual Clock::duration time_used() const = 0;
  virtual bool has_low_priority() const = 0;
};

// A stage reads well after "while", as in "finding libraries".
using StageCallback = std::function<void(const std::string& stage)>;
// Unit tests have their own, which starts no process.
using StartWorker =
    std::function<std::unique_ptr<Worker>(EventLoop&, const BuildTask&, StageCallback)>;

std::unique_ptr<Worker> start_worker_process(EventLoop& loop, const BuildTask& task,
                                             StageCallback on_stage);

std::string encode_task(const BuildTask& task);

// The main functions of that process, and of a relinker's (relinkers.h). They return the exit
// status.
int run_worker();
int run_relinker();
// How both begin: the task is read, and its limits are applied.
std::pair<records::BuildTask, cache::Entry> begin_task(FrameReader& reader);
void report_stage(std::string_view stage);

}  // namespace omos::daemon
