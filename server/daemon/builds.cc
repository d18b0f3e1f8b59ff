// Starts, supervises and reaps build workers.
#include "server/daemon/builds.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "server/daemon/log.h"

namespace omos::daemon {
namespace {

using namespace std::chrono_literals;

// A loader that may not fall back asks again at once, to wait. By then its build should not have
// begun at low priority.
constexpr auto background_delay = 20ms;
constexpr auto supervision_interval = 50ms;
// On a machine that is never idle, builds that nobody waits for still get their turn.
constexpr auto max_low_priority_wait = 8s;
// A build that has run for so long may hang, and no longer holds up those that nobody waits for.
constexpr auto max_exclusive_time = 30s;
constexpr size_t max_queued = 256;

// A job's program that does not wait will not ask again.
Clock::duration delay_of(const Build& build) {
  return build.hurries && build.is_in_use ? 0ms : background_delay;
}

bool is_overdue(const Build& build) { return Clock::now() > build.ordered + max_low_priority_wait; }

bool is_starved(const Build& build) {
  const Clock::duration elapsed = Clock::now() - build.started;
  return elapsed >= supervision_interval && build.worker->time_used() < elapsed / 2;
}

}  // namespace

BuildEnd failed_build(Reason reason, const std::string& message, BuildEnd::Kind kind) {
  BuildEnd end{kind};
  end.result.entry.refusal = {reason, Status::failed, message};
  return end;
}

bool Build::awaited() const {
  return std::any_of(queries.begin(), queries.end(),
                     [](const ImageQueryPtr& query) { return query->open(); });
}

Builds::Builds(EventLoop& loop, const Config& config, CacheManager& cache_manager,
               StartWorker start_worker, OnBuildEnd on_end)
    : loop_(loop),
      config_(config),
      cache_manager_(cache_manager),
      start_worker_(std::move(start_worker)),
      on_end_(std::move(on_end)),
      timer_(loop) {
  loop.on_signal(SIGCHLD, [this] { reap(); });
}

bool Builds::order(const BuildOrder& order, const ImageQueryPtr& waiter) {
  const std::string key = key_for(order.launch);
  auto found = by_key_.find(key);
  if (found == by_key_.end()) {
    if (is_winding_down_ && !waiter && order.attempt == 0 && order.may_be_quick) return false;
    if (builds_.size() >= max_queued + (waiter ? config_.max_connections : 0)) return false;
    found = by_key_.emplace(key, builds_.insert(builds_.end(), {order})).first;
  }
  Build& build = *found->second;
  join(build, order);
  if (waiter) {
    std::erase_if(build.queries, [](const ImageQueryPtr& query) { return !query->open(); });
    build.queries.push_back(waiter);
    if (waiter->on_progress) waiter->on_progress(build.worker ? build.stage : "queued");
  }
  if (waiter || !timer_.pending() || (build.orders == 1 && delay_of(build) == 0ms))
    timer_.start(waiter ? 0ms : delay_of(build), [this] { schedule(); });
  return true;
}

void Builds::join(Build& build, const BuildOrder& order) {
  // The quick image that this build was to replace is stale or gone, so another comes first.
  if (order.may_be_quick && !build.may_be_quick && !is_urgent(build) && !build.end) {
    if (build.worker) stop_worker(build);
    build.may_be_quick = build.is_in_use = true;
    build.changed_input = order.changed_input;
  }
  ++build.orders;
  build.hurries |= order.hurries && build.may_be_quick;
  build.is_in_use |= order.is_in_use;
}

bool Builds::under_way(const LaunchSettings& launch) const {
  return by_key_.contains(key_for(launch));
}

size_t Builds::running() const {
  return std::count_if(builds_.begin(), builds_.end(),
                       [](const Build& build) { return build.worker != nullptr; });
}

void Builds::schedule() {
  if (builds_.empty()) return;
  timer_.start(supervision_interval, [this] { schedule(); });
  supervise();
  finish_ended();
  size_t awaited = 0;
  for (const Build& build : builds_) awaited += build.worker && is_urgent(build);
  std::vector<BuildIterator> background;
  for (auto next = builds_.begin(); next != builds_.end();) {
    const BuildIterator position = next++;
    if (position->worker) continue;
    if (!is_urgent(*position))
      background.push_back(position);
    else if (awaited++ < config_.max_builds)
      try_to_start(position);
  }
  std::ranges::stable_sort(background, std::greater{}, [](BuildIterator build) {
    return std::pair(build->hurries, build->orders);
  });
  for (const BuildIterator position : background)
    if (Clock::now() >= position->ordered + delay_of(*position) &&
        has_room_in_background(*position))
      try_to_start(position);
}

void Builds::try_to_start(BuildIterator position) {
  try {
    start(*position);
  } catch (const Error& error) {
    finish(position, failed_build(position->folder ? Reason::build_failed : Reason::cache_unusable,
                                  error.what()));
  }
}

bool Builds::has_room_in_background(const Build& build) const {
  size_t ahead = 0;
  for (const Build& other : builds_) {
    if (!other.worker || (build.hurries && !other.hurries && !is_urgent(other))) continue;
    if (Clock::now() < other.started + max_exclusive_time) return false;
    ++ahead;
  }
  return ahead < config_.max_builds;
}

bool Builds::needs_higher_priority(const Build& build) const {
  return build.low_priority &&
         (is_urgent(build) || is_overdue(build) || build.hurries != build.started_in_a_hurry) &&
         is_starved(build) && build.worker->has_low_priority();
}

void Builds::supervise() {
  for (auto next = builds_.begin(); next != builds_.end();) {
    const BuildIterator position = next++;
    Build& build = *position;
    if (!build.worker || build.end) continue;
    if (needs_higher_priority(build)) {
      stop_worker(build);
    } else if (is_out_of_time(build)) {
      stop_worker(build);
      finish(position,
             failed_build(
                 Reason::build_failed,
                 fmt::format(
                     "the build took longer than build-time-limit, {} s, and was stopped while {}",
                     config_.build_time_limit, build.stage)));
    }
  }
}

void Builds::start(Build& build) {
  build.started = Clock::now();
  try {
    cache_manager_.check();
    build.folder = cache_manager_.store().new_work_folder();
  } catch (const Error& error) {
    if (!cache_manager_.recover(error)) throw;
    build.folder = cache_manager_.store().new_work_folder();
  }
  build.generation = cache_manager_.generation();
  const cache::DerivedFiles derived = cache_manager_.store().derived();
  if (build.attempt > 0) build.trim_lock = derived.lock_against_trimming();
  build.last_trim = derived.last_trim();
  if (is_winding_down_ && build.is_in_use) build.may_be_quick = false;
  build.low_priority = !is_urgent(build) && !is_overdue(build);
  build.started_in_a_hurry = build.hurries;
  build.stage = "starting";
  BuildTask task{build.launch,         cache_manager_.store().state_folder(),
                 build.folder->path(), config_.build_memory_limit,
                 build.low_priority,   build.may_be_quick,
                 build.hurries};
  if (const LoadedEntryPtr predecessor = cache_manager_.memory_cache().find(key_for(build.launch)))
    task.earlier_inputs = predecessor->entry.dependencies;
  build.worker = start_worker_(loop_, task, [&build](const std::string& stage) {
    build.stage = stage;
    for (const ImageQueryPtr& query : build.queries)
      if (query->open() && query->on_progress) query->on_progress(stage);
  });
}

// A starved worker is slow even to die, so nothing waits for that.
void Builds::stop_worker(Build& build) {
  build.worker->kill();
  killed_.emplace_back(std::move(build.worker), std::move(build.folder));
}

BuildEnd Builds::describe_failure(int status, const std::string& stage) const {
  if (WIFEXITED(status) && WEXITSTATUS(status) == out_of_memory_status)
    return failed_build(
        Reason::build_failed,
        fmt::format("the build needs more than build-memory-limit, {} MiB, while {}",
                    config_.build_memory_limit >> 20, stage));
  if (WIFEXITED(status))
    return failed_build(
        Reason::build_failed,
        fmt::format("the build worker exited with status {} while {}", WEXITSTATUS(status), stage));
  const int signal = WTERMSIG(status);
  // SIGBUS comes of a mapped input that is cut short, as ar does to rewrite it.
  const bool may_not_recur = signal == SIGKILL || signal == SIGTERM || signal == SIGBUS;
  return failed_build(
      Reason::build_failed,
      fmt::format("the build worker ended: {}, while {}", ::strsignal(signal), stage),
      may_not_recur ? BuildEnd::Kind::killed : BuildEnd::Kind::failure);
}

void Builds::reap() {
  killed_.remove_if([this](auto& killed) {
    if (!killed.first->reap()) return false;
    discard(std::move(killed.second));
    return true;
  });
  for (Build& build : builds_) {
    std::optional<WorkerExit> exit =
        build.worker && !build.end ? build.worker->reap() : std::nullopt;
    if (!exit) continue;
    build.end = exit->result ? BuildEnd{BuildEnd::Kind::result, std::move(*exit->result)}
                             : describe_failure(exit->wait_status, build.stage);
  }
  schedule();
}

// While another process writes to the index, results wait here, so that hits are still served.
void Builds::finish_ended() {
  for (auto next = builds_.begin(); next != builds_.end();) {
    const BuildIterator position = next++;
    if (!position->end) continue;
    if (!cache_manager_.index_is_locked())
      finish(position, std::move(*position->end));
    else if (is_out_of_time(*position))
      finish(position, failed_build(Reason::busy, cache::BusyIndex().what()));
  }
}

bool Builds::is_out_of_time(const Build& build) const {
  return Clock::now() > build.started + std::chrono::seconds(config_.build_time_limit);
}

void Builds::finish(BuildIterator position, BuildEnd end) {
  Build build = std::move(*position);
  by_key_.erase(key_for(build.launch));
  builds_.erase(position);
  on_end_(build, end);
  discard(std::move(build.folder));
}

// Deleting large files takes long enough to delay hits.
void Builds::discard(std::shared_ptr<cache::WorkFolder> folder) {
  if (folder)
    loop_.in_background([folder = std::move(folder)]() mutable { folder.reset(); }, [] {});
}

void Builds::wind_down() {
  if (!std::exchange(is_winding_down_, true)) schedule();
}

void Builds::shut_down() {
  for (Build& build : builds_)
    if (build.worker && !build.end) stop_worker(build);
  by_key_.clear();
  builds_.clear();
  killed_.clear();
}

}  // namespace omos::daemon
