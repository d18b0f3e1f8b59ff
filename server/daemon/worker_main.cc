// What a worker process does: it limits itself, builds, records the inputs, and sends the result.
#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <new>
#include <tuple>

#include "base/files.h"
#include "base/loading_time.h"
#include "proto/frames.h"
#include "proto/records.pb.h"
#include "server/daemon/diagnosis.h"
#include "server/daemon/worker.h"
#include "server/pipeline/build.h"

namespace omos::daemon {
namespace {

// Where the kernel groups processes by session, a priority counts only within its group.
void lower_priority() {
  const sched_param none{};
  ::setpriority(PRIO_PROCESS, 0, 19);
  ::sched_setscheduler(0, SCHED_IDLE, &none);
  const Fd group(::open("/proc/self/autogroup", O_WRONLY | O_CLOEXEC));
  std::ignore = ::write(group.get(), "19", 2);
}

// A worker leads a process group, which holds its compilers.
[[noreturn]] void end_process_group() {
  ::kill(-::getpid(), SIGKILL);
  std::_Exit(1);
}

// SIGCONT reaches a worker that is stopped, too. A forked child inherits the handler.
void end_with_daemon() {
  static const pid_t daemon = ::getppid();
  static const pid_t worker = ::getpid();
  std::signal(SIGCONT, [](int) {
    if (::getpid() == worker && ::getppid() != daemon) end_process_group();
  });
  ::prctl(PR_SET_PDEATHSIG, SIGCONT);
}

void confine(const records::BuildTask& task) {
  end_with_daemon();
  ::prctl(PR_SET_NAME, "omosd-worker");
  if (task.low_priority() && !task.hurries()) lower_priority();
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
  entry.has_fixed_addresses = image.has_fixed_addresses;
  entry.copy_plan = std::move(image.copy_plan);
  entry.is_quick = image.is_quick;
  entry.plugin_key = std::move(image.plugin_key);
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

// Files that the build made itself are named by their content and never change, so they are no
// inputs. Removes those under `folder`, and returns their names relative to it.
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

// Only an image with a fallback has a native launch to be compared with.
void estimate_saving(const BuildResult& result, cache::Entry& entry) {
  if (result.fallback_executable.empty()) return;
  const LaunchSettings& launch = entry.launch;
  if (const std::optional<LoadingTime> time = measure_loading(
          path_from(launch.working_folder, result.fallback_executable), launch.variables,
          result.depends_on_working_folder ? launch.working_folder : "")) {
    entry.saving_ns = time->saving().count();
    entry.saving_in_job_ns = time->saving_in_job().count();
  }
}

void build(const records::BuildTask& task, cache::Entry& entry, records::WorkerEvent& outcome) {
  const LaunchSettings& launch = entry.launch;
  const int64_t began_ns = cache::await_clock_tick(task.ordered_ns());
  const Input file{InputKind::content, launch.file, stamp_of(launch.file)};
  BuildRequest request{launch.file,        launch.working_folder, launch.variables,
                       launch.stack_limit, task.state_folder(),   task.work_folder(),
                       report_stage};
  request.may_be_quick = task.may_be_quick();
  if (task.low_priority()) request.before_long_work = lower_priority;
  BuildResult result = build_image(request);

  report_stage("checking inputs");
  const auto is_file = [&](const Input& input) {
    return input.kind == file.kind && input.path == file.path;
  };
  // A set of plugins holds for any version of the blueprint that gives the same image.
  const bool is_set = entry.kind() == cache::EntryKind::plugin_set;
  if (!is_set && std::none_of(result.inputs.begin(), result.inputs.end(), is_file))
    result.inputs.push_back(file);
  take_own_files(result.inputs, task.work_folder());
  entry.derived_files = take_own_files(result.inputs, task.state_folder());
  // ld.so opens a view and its companion by path, so they are made again if they were deleted.
  if (entry.kind() == cache::EntryKind::plugin_view) {
    for (const std::string& name : entry.derived_files) {
      const std::string path = path_from(task.state_folder(), name);
      result.inputs.push_back({InputKind::presence, path, stamp_of(path)});
    }
  }
  const cache::Hashing hashing = is_set || (result.image && result.image->is_quick)
                                     ? cache::Hashing::small_or_unsettled_inputs
                                     : cache::Hashing::all_inputs;
  cache::RecordedInputs recorded =
      cache::record_inputs(result.inputs, began_ns, entry.dependencies, hashing);
  outcome.set_changed_input(recorded.changed_input);
  entry.dependencies = std::move(recorded.dependencies);
  entry.depends_on_working_folder = result.depends_on_working_folder;
  entry.warnings = std::move(result.warnings);
  entry.compiler_warnings = std::move(result.compiler_warnings);
  entry.is_relinkable = result.is_relinkable && recorded.per_process_input.empty() &&
                        !result.depends_on_working_folder;
  refuse_other_files(launch, recorded.per_process_input, result);
  refuse_noexec_code(result);
  if (!result.image) diagnose_failure(task.work_folder(), task.memory_limit(), result);
  if (result.image) {
    take_image(*result.image, task.work_folder(), entry);
    outcome.set_report(result.image->report);
    if (recorded.changed_input.empty()) estimate_saving(result, entry);
  } else {
    entry.refusal = {result.reason, result.status, result.message, result.fallback_executable,
                     result.fallback_name};
    outcome.set_error_number(result.error_number);
  }
}

}  // namespace

void report_stage(std::string_view stage) {
  records::WorkerEvent event;
  event.set_stage(std::string(stage));
  if (!send_frame(worker_channel_fd, event.SerializeAsString())) end_process_group();
}

std::pair<records::BuildTask, cache::Entry> begin_task(FrameReader& reader) {
  ::fcntl(worker_channel_fd, F_SETFD, FD_CLOEXEC);
  records::BuildTask task;
  const std::optional<std::string> frame = reader.read(worker_channel_fd);
  std::optional<cache::Entry> entry;
  if (frame && task.ParseFromString(*frame)) entry = cache::decode_entry(task.entry());
  if (!entry) fail("this option is for the daemon's own use");
  confine(task);
  return {std::move(task), std::move(*entry)};
}

int run_worker() {
  FrameReader reader;
  auto [task, entry] = begin_task(reader);
  records::WorkerEvent outcome;
  try {
    build(task, entry, outcome);
  } catch (const Error& error) {
    // build_image() returns its failures, so this one is from storing the result.
    outcome.set_error_number(error.number());
    entry = cache::Entry{entry.launch};
    entry.refusal = {Reason::cache_unusable, Status::failed, error.what()};
  }
  outcome.set_entry(cache::encode_entry(entry));
  return send_frame(worker_channel_fd, outcome.SerializeAsString()) ? 0 : 1;
}

}  // namespace omos::daemon
