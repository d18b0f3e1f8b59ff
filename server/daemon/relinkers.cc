// Starts relinkers, passes orders and answers, and keeps the workers within their bounds.
#include "server/daemon/relinkers.h"

#include <algorithm>
#include <sstream>

#include "base/file_systems.h"
#include "server/daemon/builds.h"
#include "server/daemon/log.h"
#include "server/daemon/worker_channel.h"
#include "server/emit/linked_files.h"

namespace omos::daemon {
namespace {

constexpr int max_tries = 3;  // of one query, while workers die
constexpr size_t max_relinkers = 16;
constexpr size_t max_ended = 64;

// Without the files that it has mapped, which the kernel can drop.
uint64_t private_memory_of(pid_t pid) try {
  uint64_t size = 0;
  uint64_t resident = 0;
  uint64_t shared = 0;
  std::istringstream(read_file(fmt::format("/proc/{}/statm", pid))) >> size >> resident >> shared;
  return (resident - shared) * page_size;
} catch (const Error&) {
  return 0;
}

Answer answer_of(const records::Relink& relink, const std::shared_ptr<void>& reservation) {
  if (relink.kind() == records::Relink::FAILED)
    return {launch::Outcome::refused,
            {Reason::unsupported, static_cast<Status>(relink.status()), relink.message()}};
  return {.outcome = launch::Outcome::linked_file,
          .linked_file = relink.file(),
          .reservation = reservation};
}

}  // namespace

struct Relinkers::Relinker {
  bool is_busy() const { return !ordered.empty(); }
  bool is_reserved() const { return reservation.use_count() > 1; }
  // Its launches were interrupted, perhaps since a mistake keeps the compiler busy.
  bool is_abandoned() const {
    bool had_launch = false;
    for (const auto* queries : {&ordered, &waiting})
      for (const ImageQueryPtr& query : *queries) {
        if (query->open()) return false;
        had_launch |= query->is_launch();
      }
    return had_launch;
  }

  LaunchSettings launch;
  std::string key;
  std::shared_ptr<cache::WorkFolder> folder;
  std::optional<WorkerChannel> channel;  // until it is reaped
  // Each launch holds a copy, from its answer until it has executed the file.
  std::shared_ptr<void> reservation = std::make_shared<char>();
  std::vector<ImageQueryPtr> ordered;  // that the order under way is for
  std::vector<ImageQueryPtr> waiting;
  Clock::time_point used = Clock::now();  // by a launch or an edit
  Clock::time_point order_sent;
  // Then it works only for launches, since new notes void the counts of another program.
  bool has_coverage_notes = false;
  bool is_ahead = true;
  bool has_ended = false;
  bool has_run_latest = false;
  CompilerWarnings warnings;  // that wait for a launch
};

Relinkers::Relinkers(EventLoop& loop, const Config& config, CacheManager& cache_manager,
                     Hooks hooks)
    : loop_(loop), config_(config), cache_manager_(cache_manager), hooks_(std::move(hooks)) {}

Relinkers::~Relinkers() = default;

bool Relinkers::is_ahead(const LaunchSettings& launch) const {
  return std::ranges::any_of(relinkers_, [&](const Relinker& relinker) {
    return relinker.is_ahead && relinker.launch.file == launch.file &&
           relinker.key == key_for(launch);
  });
}

void Relinkers::note_image(const LaunchSettings& launch) {
  const auto found = std::ranges::find(relinkers_, key_for(launch), &Relinker::key);
  if (found != relinkers_.end()) found->is_ahead = false;
}

Relinkers::Position Relinkers::start(const LaunchSettings& launch) {
  cache_manager_.check();
  const cache::Store& store = cache_manager_.store();
  if (is_on_noexec_mount(store.folder())) fail("the cache is mounted noexec");
  std::list<Relinker> fresh;
  const Position relinker =
      fresh.emplace(fresh.end(), launch, key_for(launch), store.new_work_folder());
  relinker->channel.emplace(
      loop_, "--relinker",
      encode_task(
          {launch, store.state_folder(), relinker->folder->path(), config_.build_memory_limit}),
      [this, relinker](const records::WorkerEvent& event) { handle(relinker, event); },
      [this, relinker] { end(relinker, "its worker has ended"); });
  relinkers_.splice(relinkers_.begin(), fresh);
  return relinker;
}

bool Relinkers::work_ahead(const LaunchSettings& launch) {
  const Position relinker = std::ranges::find(relinkers_, key_for(launch), &Relinker::key);
  if (relinker == relinkers_.end()) return false;
  if (relinker->has_coverage_notes || !relinker->waiting.empty()) return true;
  relinker->is_ahead = true;
  relinker->waiting.push_back(std::make_shared<ImageQuery>(ImageQuery{.launch = launch}));
  send_order(relinker);
  return true;
}

bool Relinkers::serve(const ImageQueryPtr& query) {
  if (query->relinks_awaited++ >= max_tries) return false;
  Position relinker = std::ranges::find(relinkers_, key_for(query->launch), &Relinker::key);
  if (relinker != relinkers_.end() && relinker->is_abandoned()) {
    end(relinker, "its launch was interrupted");
    relinker = relinkers_.end();
  }
  if (relinker == relinkers_.end()) {
    if (std::cmp_greater_equal(std::ranges::count_if(relinkers_, &Relinker::is_busy),
                               config_.max_builds) &&
        query->prefers_linked_file && !query->can_have_no_image)
      return false;
    try {
      relinker = start(query->launch);
    } catch (const Error& error) {
      log("cannot relink {}: {}", query->launch.file, error.what());
      return false;
    }
  }
  relinkers_.splice(relinkers_.begin(), relinkers_, relinker);
  relinker->is_ahead = true;
  relinker->waiting.push_back(query);
  send_order(relinker);
  return true;
}

void Relinkers::send_order(Position relinker) {
  if (relinker->has_ended || relinker->is_busy() || relinker->waiting.empty()) return;
  relinker->ordered = std::exchange(relinker->waiting, {});
  relinker->order_sent = Clock::now();
  records::RelinkOrder order;
  order.set_is_reserved(relinker->is_reserved());
  if (!relinker->channel->send(order.SerializeAsString())) end(relinker, "its worker has ended");
}

void Relinkers::handle(Position relinker, const records::WorkerEvent& event) {
  if (!event.has_relink()) {
    for (const auto* queries : {&relinker->ordered, &relinker->waiting})
      for (const ImageQueryPtr& query : *queries)
        if (query->open() && query->on_progress) query->on_progress(event.stage());
    return;
  }
  using records::Relink;
  const Relink& relink = event.relink();
  const std::string& file = relinker->launch.file;
  const double milliseconds =
      std::chrono::duration<double, std::milli>(Clock::now() - relinker->order_sent).count();
  const std::vector<ImageQueryPtr> queries = std::exchange(relinker->ordered, {});
  if (relink.kind() == Relink::PATCHED || relink.kind() == Relink::LINKED ||
      std::ranges::any_of(queries, &ImageQuery::is_launch))
    relinker->used = Clock::now();
  relinker->has_coverage_notes = relink.has_coverage_notes();
  if (relink.kind() != Relink::UNCHANGED) relinker->has_run_latest = false;
  if (relink.has_evaluated()) relinker->warnings.clear();
  for (const records::CompilerWarning& warning : relink.compiler_warnings())
    relinker->warnings.emplace_back(warning.object(), warning.text());
  bool is_second_run = false;
  if (relink.kind() == Relink::NEEDS_IMAGE || relink.kind() == Relink::LEAVES) {
    if (relink.kind() == Relink::LEAVES) end(relinker, relink.message());
    for (const ImageQueryPtr& query : queries) query->relinks_awaited = max_tries;
    for (const ImageQueryPtr& query : queries) hooks_.resolve(query);
  } else if (std::ranges::any_of(queries, &ImageQuery::open)) {
    Answer answer = answer_of(relink, relinker->reservation);
    answer.compiler_warnings = std::exchange(relinker->warnings, {});
    for (const ImageQueryPtr& query : queries) query->answer(answer);
    is_second_run = std::exchange(relinker->has_run_latest, true);
  }
  send_order(relinker);

  if (is_second_run && !relinker->has_coverage_notes) hooks_.on_edits_ended(relinker->launch);
  if (relink.kind() == Relink::PATCHED) {
    ++counts_.patches;
    log("patched {} in {:.1f} ms", file, milliseconds);
  } else if (relink.kind() == Relink::LINKED) {
    ++counts_.links;
    log("linked {} in {:.1f} ms, since {}", file, milliseconds, relink.message());
    enforce_memory_budget();
  }
  try {
    if (relink.has_evaluated()) cache_manager_.enforce_budgets();  // it may have compiled
  } catch (const Error& error) {
    cache_manager_.recover(error);
  }
}

void Relinkers::end(Position relinker, std::string_view why) {
  if (std::exchange(relinker->has_ended, true)) return;
  log("no longer relinking {}, since {}", relinker->launch.file, why);
  relinker->channel->kill();
  ended_.splice(ended_.end(), relinkers_, relinker);
  for (auto* queries : {&relinker->ordered, &relinker->waiting})
    for (const ImageQueryPtr& query : std::exchange(*queries, {})) hooks_.resolve(query);
}

// The copies of regions come first. One that is at work is left to build-memory-limit.
void Relinkers::enforce_memory_budget() {
  const uint64_t budget =
      config_.memory_budget -
      std::min(config_.memory_budget, cache_manager_.memory_cache().memory_bytes());
  memory_bytes_ = 0;
  size_t count = 0;
  for (auto next = relinkers_.begin(); next != relinkers_.end();) {
    const Position relinker = next++;
    if (relinker->is_busy()) continue;
    const uint64_t bytes = private_memory_of(relinker->channel->pid());
    if (memory_bytes_ + bytes > budget)
      end(relinker, fmt::format("memory-budget has no room for its {} MiB", (bytes >> 20) + 1));
    else if (++count > max_relinkers)
      end(relinker, "too many programs are being relinked");
    else
      memory_bytes_ += bytes;
  }
}

void Relinkers::trim() {
  for (auto next = relinkers_.begin(); next != relinkers_.end();) {
    const Position relinker = next++;
    const Clock::duration age =
        Clock::now() - (relinker->is_busy() ? relinker->order_sent : relinker->used);
    if (!relinker->is_busy()) {
      if (config_.relink_idle_exit == 0 || age <= std::chrono::seconds(config_.relink_idle_exit))
        continue;
      end(relinker, "it is idle");
      if (config_.rebuild_on_change != 0 && !relinker->has_coverage_notes)
        hooks_.on_edits_ended(relinker->launch);
    } else if (age > std::chrono::seconds(config_.build_time_limit)) {
      for (const ImageQueryPtr& query : relinker->ordered)
        query->refuse(Reason::build_failed,
                      fmt::format("the build took longer than build-time-limit, {} s",
                                  config_.build_time_limit));
      end(relinker, "it has met build-time-limit");
    }
  }
  enforce_memory_budget();
  size_t count = ended_.size();
  ended_.remove_if([&](Relinker& relinker) {
    if (relinker.channel && relinker.channel->reap()) relinker.channel.reset();
    if (relinker.channel || relinker.is_reserved() ||
        (count <= max_ended && holds_file_in_use(relinker.folder->path())))
      return false;
    --count;
    loop_.in_background([folder = std::move(relinker.folder)]() mutable { folder.reset(); }, [] {});
    return true;
  });
}

void Relinkers::end_all() {
  for (Relinker& relinker : relinkers_) relinker.channel->kill();
  relinkers_.clear();
  ended_.clear();
}

}  // namespace omos::daemon
