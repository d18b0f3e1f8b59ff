// The daemon's side of a worker process: starts it, reads its messages, and ends it.
#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "base/process.h"
#include "proto/frames.h"
#include "proto/records.pb.h"
#include "server/daemon/worker.h"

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

pid_t spawn_worker(int channel) try {
  return spawn({"omosd", "--worker"}, {.program = "/proc/self/exe",
                                       .descriptors = {{worker_channel_fd, channel}},
                                       .closes_other_descriptors = true,
                                       .new_session = true});
} catch (const Error& error) {
  throw_system_error(error.number(), "cannot start a build worker");
}

// It leads a session and a process group, which holds all that it starts.
class WorkerProcess : public Worker {
 public:
  WorkerProcess(EventLoop& loop, const BuildTask& task, StageCallback on_stage)
      : on_stage_(std::move(on_stage)) {
    int ends[2];
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
      fail_errno("cannot start a build worker");
    const Fd theirs(ends[1]);
    channel_.emplace(loop, Fd(ends[0]));
    ::fcntl(ends[0], F_SETFL, O_NONBLOCK);
    if (!send_frame(ends[0], encode_task(task))) fail_errno("cannot instruct a build worker");
    pid_ = spawn_worker(theirs.get());
    read_events();
  }

  void kill() override { end_group(); }

  // Until the worker is reaped its number cannot be reused, so the group is surely its own.
  std::optional<WorkerExit> reap() override {
    siginfo_t ended{};
    if (::waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid == 0)
      return std::nullopt;
    read_events();
    end_group();
    ::waitpid(pid_, &exit_.wait_status, 0);
    return std::move(exit_);
  }

  Clock::duration time_used() const override {
    clockid_t clock = 0;
    timespec used{};
    if (::clock_getcpuclockid(pid_, &clock) == 0) ::clock_gettime(clock, &used);
    return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
  }

  bool has_low_priority() const override { return ::sched_getscheduler(pid_) == SCHED_IDLE; }

 private:
  void end_group() {
    ::kill(-pid_, SIGKILL);
    channel_.reset();
  }

  void read_events() {
    if (!channel_) return;
    try {
      while (const std::optional<std::string> frame = reader_.read(channel_->fd()))
        if (records::WorkerEvent event; event.ParseFromString(*frame)) handle(event);
    } catch (const Error&) {
      // A message is too long. The worker exits when it finds the channel closed.
      return channel_.reset();
    }
    if (!reader_.ended()) channel_->when_readable([this] { read_events(); });
  }

  void handle(const records::WorkerEvent& event) {
    if (event.entry().empty()) return on_stage_(event.stage());
    if (std::optional<cache::Entry> entry = cache::decode_entry(event.entry()))
      exit_.result = {std::move(*entry), event.report(), event.changed_input(),
                      event.error_number()};
  }

  StageCallback on_stage_;
  std::optional<Watch> channel_;
  FrameReader reader_;
  pid_t pid_ = 0;
  WorkerExit exit_;
};

}  // namespace

std::unique_ptr<Worker> start_worker_process(EventLoop& loop, const BuildTask& task,
                                             StageCallback on_stage) {
  return std::make_unique<WorkerProcess>(loop, task, std::move(on_stage));
}

}  // namespace omos::daemon
