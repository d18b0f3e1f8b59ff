// Both ends of the channel between the daemon and a build worker.
#include "server/daemon/worker.h"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <new>
#include <tuple>

#include "base/files.h"
#include "base/process.h"
#include "proto/records.pb.h"
#include "server/daemon/diagnosis.h"
#include "server/pipeline/build.h"

namespace omos::daemon {
namespace {

constexpr int channel_fd = 3;

// Where the kernel groups processes by session, a priority counts only within its group.
void lower_priority() {
  const sched_param none{};
  ::setpriority(PRIO_PROCESS, 0, 19);
  ::sched_setscheduler(0, SCHED_IDLE, &none);
  const Fd group(::open("/proc/self/autogroup", O_WRONLY | O_CLOEXEC));
  std::ignore = ::write(group.get(), "19", 2);
}

void confine(const records::BuildTask& task) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::prctl(PR_SET_NAME, "omosd-worker");
  if (task.low_priority()) lower_priority();
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
#ifndef __SANITIZE_ADDRESS__  // whose shadow memory counts as data
  const rlimit memory{task.memory_limit(), task.memory_limit()};
  ::setrlimit(RLIMIT_DATA, &memory);
#endif
  std::set_new_handler([] { std::_Exit(out_of_memory_status); });
  // A compiler may find a wrapper on PATH, which must not wait for a build of its own.
  ::setenv("OMOS_DISABLE", "1", 1);
  ::setenv("TMPDIR", task.work_folder().c_str(), 1);
}

void take_image(BuiltImage& image, const std::string& work_folder, cache::Entry& entry) {
  entry.manifest = std::move(image.manifest);
  for (const BuiltRegion& region : image.regions) {
    const std::string path = path_from(work_folder, region.digest);
    if (::rename(region.path.c_str(), path.c_str()) != 0 || ::chmod(path.c_str(), 0400) != 0)
      fail_errno("cannot store {}", path);
    entry.regions.push_back({region.digest, stamp_of(path).size, region.huge});
  }
  for (const FileIdentity& identity : image.identities)
    entry.identities.push_back(
        {identity.path, identity.address.value, identity.device, identity.inode});
}

// What the build made for itself is named by content, and is no input.
std::vector<std::string> take_own_files(std::vector<Input>& inputs, const std::string& folder) {
  std::vector<std::string> names;
  for (const std::string& prefix : {folder + "/", real_path(folder) + "/"}) {
    const auto is_own = [&](const Input& input) { return input.path.starts_with(prefix); };
    for (const Input& input : inputs)
      if (is_own(input)) names.push_back(input.path.substr(prefix.size()));
    std::erase_if(inputs, is_own);
  }
  return names;
}

void build(const records::BuildTask& task, cache::Entry& entry, records::WorkerEvent& outcome) {
  const auto progress = [](std::string_view stage) {
    records::WorkerEvent event;
    event.set_stage(std::string(stage));
    if (!send_frame(channel_fd, event.SerializeAsString())) std::_Exit(1);
  };
  const LaunchSettings& launch = entry.launch;
  const int64_t began_ns = cache::await_clock_tick(task.ordered_ns());
  const Input file{InputKind::content, launch.file, stamp_of(launch.file)};
  BuildResult result =
      build_image({launch.file, launch.working_folder, launch.variables, launch.stack_limit,
                   task.state_folder(), task.work_folder(), progress});

  progress("checking inputs");
  const auto is_file = [&](const Input& input) {
    return input.kind == file.kind && input.path == file.path;
  };
  if (std::none_of(result.inputs.begin(), result.inputs.end(), is_file))
    result.inputs.push_back(file);
  take_own_files(result.inputs, task.work_folder());
  entry.derived_files = take_own_files(result.inputs, task.state_folder());
  cache::RecordedInputs recorded =
      cache::record_inputs(result.inputs, began_ns, entry.dependencies);
  outcome.set_changed_input(recorded.changed_input);
  entry.dependencies = std::move(recorded.dependencies);
  entry.depends_on_working_folder = result.depends_on_working_folder;
  entry.warnings = std::move(result.warnings);
  refuse_other_files(launch, recorded.per_process_input, result);
  if (!result.image) diagnose_failure(task.work_folder(), task.memory_limit(), result);
  if (result.image) {
    take_image(*result.image, task.work_folder(), entry);
    outcome.set_report(result.image->report);
  } else {
    entry.refusal = {result.reason, result.status, result.message, result.fallback_executable,
                     result.fallback_name};
  }
}

// A job must fit the channel's buffer, so only the largest files are spared a second hashing.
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

std::string encode_job(const BuildTask& task) {
  cache::Entry entry{task.launch};
  entry.dependencies = largest_of(task.earlier_inputs);
  records::BuildTask record;
  record.set_entry(cache::encode_entry(entry));
  record.set_state_folder(task.state_folder);
  record.set_work_folder(task.work_folder);
  record.set_ordered_ns(cache::wall_clock_ns());
  record.set_memory_limit(task.memory_limit);
  record.set_low_priority(task.low_priority);
  return record.SerializeAsString();
}

pid_t spawn_worker(int channel) {
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, channel, channel_fd);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, channel_fd + 1);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t signals;
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);
  const std::vector<std::string> command = {"omosd", "--worker"};
  pid_t pid = 0;
  const int error = ::posix_spawn(&pid, "/proc/self/exe", &actions, &attributes,
                                  exec_array(command).data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  ::posix_spawnattr_destroy(&attributes);
  if (error != 0) throw_system_error(error, "cannot start a build worker");
  return pid;
}

}  // namespace

int run_worker() {
  ::fcntl(channel_fd, F_SETFD, FD_CLOEXEC);
  records::BuildTask task;
  const std::optional<std::string> frame = FrameReader().read(channel_fd);
  std::optional<cache::Entry> entry;
  if (frame && task.ParseFromString(*frame)) entry = cache::decode_entry(task.entry());
  if (!entry) fail("--worker is for the daemon's own use");
  confine(task);

  records::WorkerEvent outcome;
  try {
    build(task, *entry, outcome);
  } catch (const Error& error) {
    entry = cache::Entry{entry->launch};
    entry->refusal = {Reason::cache_unusable, Status::failed, error.what()};
  }
  outcome.set_entry(cache::encode_entry(*entry));
  return send_frame(channel_fd, outcome.SerializeAsString()) ? 0 : 1;
}

Worker::Worker(EventLoop& loop, const BuildTask& task, Progress progress)
    : progress_(std::move(progress)) {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    fail_errno("cannot start a build worker");
  const Fd theirs(ends[1]);
  channel_.emplace(loop, Fd(ends[0]));
  ::fcntl(ends[0], F_SETFL, O_NONBLOCK);
  if (!send_frame(ends[0], encode_job(task))) fail_errno("cannot instruct a build worker");
  pid_ = spawn_worker(theirs.get());
  read_events();
}

void Worker::read_events() {
  if (!channel_) return;
  while (const std::optional<std::string> frame = reader_.read(channel_->fd())) {
    records::WorkerEvent event;
    if (!event.ParseFromString(*frame)) continue;
    if (event.entry().empty())
      progress_(event.stage());
    else if (std::optional<cache::Entry> entry = cache::decode_entry(event.entry()))
      result_ = {std::move(*entry), event.report(), event.changed_input()};
  }
  if (!reader_.ended()) channel_->when_readable([this] { read_events(); });
}

void Worker::kill() {
  ::kill(-pid_, SIGKILL);
  channel_.reset();
}

// Until the worker is reaped its number cannot be reused, so the group is surely its own.
std::optional<int> Worker::reap() {
  siginfo_t ended{};
  if (::waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid == 0)
    return std::nullopt;
  read_events();
  kill();
  int status = 0;
  ::waitpid(pid_, &status, 0);
  return status;
}

Clock::duration Worker::time_used() const {
  clockid_t clock = 0;
  timespec used{};
  if (::clock_getcpuclockid(pid_, &clock) == 0) ::clock_gettime(clock, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

}  // namespace omos::daemon
