// When the ImageProvider orders a build, and what becomes of the result: it is cached, reported as
// a failure, or discarded so that the build is repeated.
#include <algorithm>

#include "cache/faults.h"
#include "server/daemon/image_provider.h"
#include "server/daemon/log.h"

namespace omos::daemon {
namespace {

using namespace std::chrono_literals;

constexpr int max_builds_awaited = 40;  // by one query, while inputs keep changing
// Of a build that nobody waits for, whose worker is killed, or whose result cannot be stored.
constexpr int max_attempts = 3;
constexpr size_t max_remembered = 4096;

// Whether the same inputs would surely be refused again. An error without a fallback stops the
// program, and may stem from a file that the build never got to note, so it is always tried again.
bool is_cacheable(const cache::Entry& entry, const cache::RecordedRefusal& refusal) {
  if (entry.is_relinkable && refusal.reason == Reason::sanitizer) return true;
  const Reason transient[] = {Reason::build_failed, Reason::cache_unusable, Reason::busy,
                              Reason::no_ptrace, Reason::no_folder};
  return !refusal.fallback_executable.empty() &&
         std::find(std::begin(transient), std::end(transient), refusal.reason) ==
             std::end(transient);
}

bool is_of_image(const Build& build) {
  return cache::kind_of(build.launch) == cache::EntryKind::image;
}

std::string subject_of(const Build& build) {
  return (is_of_image(build) ? "" : "plugins of ") + build.launch.file;
}

bool has_attempts_left(const Build& build) { return build.attempt + 1 < max_attempts; }

}  // namespace

std::optional<cache::RecordedRefusal> ImageProvider::why_not_build(const ImageQuery& query) {
  const LaunchSettings& launch = query.launch;
  const std::string key = key_for(launch);
  const auto found = recent_failures_.find(key);
  if (found != recent_failures_.end() && Clock::now() < found->second.until &&
      found->second.working_folder.value_or(launch.working_folder) == launch.working_folder &&
      check_quickly(found->second.dependencies).fresh())
    return found->second.refusal;
  if (!query.is_launch() || builds_.under_way(launch)) return std::nullopt;
  const cache::Index& index = cache_manager_.store().index();
  // The working folder may turn out to be part of the key.
  const std::string local_key = key_of(launch, cache::KeyScope::this_folder);
  Backoff::BuildCandidate candidate{.key = depends_on_folder_.contains(key) ? local_key : key,
                                    .file = launch.file,
                                    .ids = {index.id_of(key), index.id_of(local_key)}};
  if (query.in_job) {
    candidate.stamp = stamp_of(launch.file);
    candidate.least_launches = config_.job_threshold;
    candidate.earlier_launches = launch_counts_.count(candidate.key, candidate.stamp);
  }
  return cache_manager_.backoff().why_not_build(candidate, Clock::now());
}

const cache::RecordedRefusal* ImageProvider::recent_failure(const LaunchSettings& launch) const {
  const auto found = recent_failures_.find(key_for(launch));
  return found != recent_failures_.end() ? &found->second.refusal : nullptr;
}

void ImageProvider::need_build(const ImageQueryPtr& query) {
  const LaunchSettings& launch = query->launch;
  if (!query->orders_builds) return query->miss(Reason::first_launch, "");
  if (!query->waits) {
    if (const std::optional<cache::RecordedRefusal> refusal = why_not_build(*query))
      return query->miss(refusal->reason, refusal->message);
  } else if (++query->builds_awaited > max_builds_awaited) {
    return query->refuse(Reason::stale, query->changed_input.empty()
                                            ? "the cache keeps losing the image"
                                            : query->changed_input + " keeps changing");
  }
  query->retries = 0;
  if (!may_build_()) return;
  // A job's program has run before by now, and the Watcher asks only for images that were used.
  const BuildOrder order{.launch = launch,
                         .changed_input = query->changed_input,
                         .may_be_quick = !query->needs_full_image,
                         .hurries = query->wants_prompt_answer,
                         .is_in_use = !query->waits && (query->in_job || !query->is_launch())};
  if (!builds_.order(order, query->waits ? query : nullptr))
    return query->refuse(Reason::busy, "too many builds are queued");
  if (query->waits) return;
  if (query->changed_input.empty())
    query->miss(Reason::first_launch, "the image is being built");
  else
    query->miss(Reason::stale, query->changed_input + " has changed");
}

void ImageProvider::catch_up(const LaunchSettings& launch) {
  const auto on_answer = [this](const ImageQuery& query, const Answer& answer) {
    if (answer.outcome == launch::Outcome::image) relinkers_.note_image(query.launch);
  };
  resolve(std::make_shared<ImageQuery>(ImageQuery{.launch = launch, .on_answer = on_answer}));
}

void ImageProvider::order_upgrade(const LaunchSettings& launch) {
  const auto failure = recent_failures_.find(key_for(launch));
  if (failure != recent_failures_.end() && Clock::now() < failure->second.until) return;
  if (builds_.under_way(launch) || may_build_()) builds_.order({launch});
}

bool ImageProvider::lost_derived_files(const Build& build, const cache::Entry& entry) {
  const cache::Store& store = cache_manager_.store();
  if (build.trim_lock || store.derived().last_trim() == build.last_trim) return false;
  return entry.refusal || std::ranges::any_of(entry.derived_files, [&](const std::string& name) {
           return !exists(path_from(store.state_folder(), name));
         });
}

// Only if the build was decided by something that need not happen again.
bool ImageProvider::is_worth_repeating(const Build& build, const BuildEnd& end) {
  if (end.kind == BuildEnd::Kind::failure) return false;
  if (end.kind == BuildEnd::Kind::killed) return has_attempts_left(build);
  cache_manager_.check();
  if (build.generation != cache_manager_.generation() || !exists(build.folder->path())) return true;
  const TaskResult& result = end.result;
  if (!result.changed_input.empty() || lost_derived_files(build, result.entry)) return true;
  const std::optional<cache::RecordedRefusal>& refusal = result.entry.refusal;
  // What the worker lacks in descriptors or memory, the daemon cannot give it.
  return refusal && refusal->reason == Reason::cache_unusable && has_attempts_left(build) &&
         !cache::is_shortage(result.error_number) &&
         cache_manager_.recover(Error(refusal->status, refusal->message, result.error_number));
}

void ImageProvider::repeat(Build& build, const BuildEnd& end) {
  const std::string& changed = end.result.changed_input;
  if (is_of_image(build)) ++counts_.discarded;
  log("discarded a build of {}: {}", subject_of(build),
      !changed.empty()                     ? changed + " changed meanwhile"
      : end.kind == BuildEnd::Kind::killed ? "its worker was killed"
                                           : "the cache changed meanwhile");
  if (!changed.empty())
    for (const ImageQueryPtr& query : build.queries) query->changed_input = changed;
  BuildOrder again = build;
  ++again.attempt;
  if (build.awaited() || has_attempts_left(build)) builds_.order(again);
}

void ImageProvider::publish(Build& build, TaskResult& result) {
  cache::Entry& entry = result.entry;
  entry.built_ns = entry.used_ns = wall_clock_ns();
  entry.build_seconds = std::chrono::duration<double>(Clock::now() - build.started).count();
  entry.rebuilt_for = build.changed_input;
  const LoadedEntryPtr predecessor = cache_manager_.memory_cache().find(entry.key());
  // A rebuild does not count as a use, or an image that nobody launches would be rebuilt for ever.
  if (predecessor && !build.awaited()) entry.used_ns = predecessor->entry.used_ns;
  const bool is_upgrade = !build.may_be_quick && !entry.refusal && predecessor &&
                          predecessor->entry.is_quick && predecessor->changed_input.empty();
  if (is_upgrade) {
    entry.rebuilt_for = predecessor->entry.rebuilt_for;
    entry.hits = predecessor->entry.hits;
  }
  const LoadedEntryPtr stand_in =
      is_upgrade && predecessor->regions_ready() ? predecessor : nullptr;
  const LoadedEntryPtr loaded =
      cache_manager_.publish(std::move(entry), result.report, build.folder->path());
  if (loaded->changed_input.empty()) loaded->confirmed = build.started;
  if (is_upgrade)
    loaded->was_launched = predecessor->was_launched;
  else if (is_of_image(build))
    ++counts_.completed;
  if (depends_on_folder_.size() >= max_remembered) depends_on_folder_.clear();
  if (loaded->entry.depends_on_working_folder) depends_on_folder_.insert(key_for(build.launch));
  recent_failures_.erase(key_for(build.launch));
  relinkers_.note_image(build.launch);
  if (loaded->entry.refusal)
    log("refused {}: {}", build.launch.file, loaded->entry.refusal->message);
  else
    log("{} {} in {:.2f} s{}", is_upgrade ? "upgraded" : "built", subject_of(build),
        loaded->entry.build_seconds, loaded->entry.is_quick ? " (a quick image)" : "");
  build.trim_lock.reset();
  try {
    on_published(loaded->entry);
    cache_manager_.enforce_budgets();
  } catch (const Error& error) {
    cache_manager_.recover(error);  // the image is stored, so this is no reason to build it again
  }
  open_regions(build, loaded, stand_in);
  if (loaded->entry.is_quick && build.is_in_use) order_upgrade(build.launch);
}

// Now, so that the first launch need not wait for that. Getting them onto huge pages may take
// longer than a launch will wait.
void ImageProvider::open_regions(Build& build, const LoadedEntryPtr& loaded,
                                 const LoadedEntryPtr& stand_in) {
  if (stand_in) {
    stand_in->entry.hits = 0;
    stand_ins_[loaded->entry.id] = stand_in;
  }
  const auto retire_stand_in = [this, id = loaded->entry.id, successor = std::weak_ptr(loaded)](
                                   const ImageQuery&, const Answer&) {
    const auto retired = stand_ins_.extract(id);
    const LoadedEntryPtr full = successor.lock();
    if (!retired || !full) return;
    const LoadedEntry& quick = *retired.mapped();
    full->entry.hits += quick.entry.hits;
    full->entry.used_ns = std::max(full->entry.used_ns, quick.entry.used_ns);
    full->use_unsaved |= quick.entry.hits != 0;
    full->was_launched |= quick.was_launched;
  };
  build.queries.push_back(std::make_shared<ImageQuery>(ImageQuery{.launch = build.launch,
                                                                  .orders_builds = false,
                                                                  .arrived = build.started,
                                                                  .on_answer = retire_stand_in}));
}

void ImageProvider::report_failure(Build& build, const BuildEnd& end) {
  const cache::Entry& entry = end.result.entry;
  if (is_of_image(build)) ++counts_.failed;
  log("cannot build {}: {}", subject_of(build), entry.refusal->message);
  if (recent_failures_.size() >= max_remembered / 16) recent_failures_.clear();
  RecentFailure& failure = recent_failures_[key_for(build.launch)];
  failure = {*entry.refusal, entry.dependencies,
             Clock::now() + 1s * (1 << std::min(failure.count, 9)), failure.count + 1};
  if (entry.depends_on_working_folder) failure.working_folder = build.launch.working_folder;
  // The user may have corrected the mistake after the build began and before a later query, which
  // therefore gets a build of its own.
  for (const ImageQueryPtr& query : build.queries) {
    const bool same_case = query->arrived <= build.started &&
                           (!entry.depends_on_working_folder ||
                            query->launch.working_folder == build.launch.working_folder);
    if (!same_case && end.kind == BuildEnd::Kind::result) continue;
    query->warnings = entry.warnings;
    query->answer({launch::Outcome::refused, *entry.refusal});
  }
}

void ImageProvider::on_build_end(Build& build, BuildEnd& end) {
  const std::optional<cache::RecordedRefusal>& refusal = end.result.entry.refusal;
  try {
    if (is_worth_repeating(build, end))
      repeat(build, end);
    else if (!refusal || is_cacheable(end.result.entry, *refusal))
      publish(build, end.result);
    else
      report_failure(build, end);
  } catch (const Error& error) {
    if (cache_manager_.recover(error) && has_attempts_left(build))
      repeat(build, end);
    else
      report_failure(build, failed_build(Reason::cache_unusable, error.what()));
  }
  for (const ImageQueryPtr& query : build.queries) resolve(query);
}

}  // namespace omos::daemon
