// The daemon's side of a build's worker process.
#include <sched.h>

#include <algorithm>

#include "server/daemon/worker.h"
#include "server/daemon/worker_channel.h"

namespace omos::daemon {
namespace {

// The worker need not hash an input again that it is told of. But the task is sent without waiting,
// so it must fit the channel's buffer, and names only the largest.
std::vector<cache::Dependency> largest_of(std::vector<cache::Dependency> inputs) {
  constexpr size_t room = 48 << 10;
  constexpr size_t record_size = 160;  // without the path
  std::erase_if(inputs, [](const cache::Dependency& input) { return !input.settled; });
  std::ranges::sort(inputs, std::greater{}, [](const auto& input) { return input.stamp.size; });
  size_t count = 0;
  for (size_t used = 0; count < inputs.size(); ++count) {
    used += record_size + inputs[count].path.size();
    if (used > room) break;
  }
  inputs.resize(count);
  return inputs;
}

class WorkerProcess : public Worker {
 public:
  WorkerProcess(EventLoop& loop, const BuildTask& task, StageCallback on_stage)
      : on_stage_(std::move(on_stage)),
        channel_(loop, "--worker", encode_task(task),
                 [this](const records::WorkerEvent& event) { handle(event); }) {}

  void kill() override { channel_.kill(); }

  std::optional<WorkerExit> reap() override {
    const std::optional<int> status = channel_.reap();
    if (!status) return std::nullopt;
    exit_.wait_status = *status;
    return std::move(exit_);
  }

  Clock::duration time_used() const override {
    clockid_t clock = 0;
    timespec used{};
    if (::clock_getcpuclockid(channel_.pid(), &clock) == 0) ::clock_gettime(clock, &used);
    return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
  }

  bool has_low_priority() const override {
    return ::sched_getscheduler(channel_.pid()) == SCHED_IDLE;
  }

 private:
  void handle(const records::WorkerEvent& event) {
    if (event.entry().empty()) return on_stage_(event.stage());
    if (std::optional<cache::Entry> entry = cache::decode_entry(event.entry()))
      exit_.result = {std::move(*entry), event.report(), event.changed_input(),
                      event.error_number()};
  }

  StageCallback on_stage_;
  WorkerChannel channel_;
  WorkerExit exit_;
};

}  // namespace

std::string encode_task(const BuildTask& task) {
  cache::Entry entry{task.launch};
  entry.dependencies = largest_of(task.earlier_inputs);
  records::BuildTask record;
  record.set_entry(cache::encode_entry(entry));
  record.set_state_folder(task.state_folder);
  record.set_work_folder(task.work_folder);
  record.set_ordered_ns(wall_clock_ns());
  record.set_memory_limit(task.memory_limit);
  record.set_low_priority(task.low_priority);
  record.set_may_be_quick(task.may_be_quick);
  record.set_hurries(task.hurries);
  return record.SerializeAsString();
}

std::unique_ptr<Worker> start_worker_process(EventLoop& loop, const BuildTask& task,
                                             StageCallback on_stage) {
  return std::make_unique<WorkerProcess>(loop, task, std::move(on_stage));
}

}  // namespace omos::daemon
