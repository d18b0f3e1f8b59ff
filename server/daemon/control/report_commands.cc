// The control commands that describe the daemon, its cache and its images.
#include <algorithm>
#include <set>

#include "proto/manifest.h"
#include "proto/repeated_fields.h"
#include "server/daemon/control/commands.h"
#include "server/daemon/control/pins.h"
#include "server/place/placer.h"

namespace omos::daemon {
namespace {

int64_t seconds_of(int64_t nanoseconds) { return nanoseconds / 1'000'000'000; }

// A damaged pins.json counts as empty here. `omosctl pin` reports it.
Pins readable_pins(const Config& config) {
  try {
    return read_pins(config);
  } catch (const Error&) {
    return {};
  }
}

template <typename Message>
void add_refusal(Message& object, const cache::RecordedRefusal& refusal) {
  object.set_reason(name_of(refusal.reason));
  object.set_message(refusal.message);
}

std::vector<std::string> input_paths(const cache::Entry& entry) {
  std::vector<std::string> paths;
  for (const cache::Dependency& dependency : entry.dependencies)
    if (dependency.kind == cache::Dependency::Kind::content) paths.push_back(dependency.path);
  return paths;
}

control::EntrySummary summarize(const cache::Entry& entry, const std::set<std::string>& pins) {
  control::EntrySummary summary;
  summary.set_id(entry.id);
  summary.set_file(entry.launch.file);
  summary.set_state(entry.refusal ? control::ENTRY_REFUSED : control::ENTRY_IMAGE);
  summary.set_quick(entry.is_quick);
  summary.set_pinned(pins.contains(entry.launch.file));
  uint64_t bytes = 0;
  for (const cache::RegionName& region : entry.regions) bytes += region.size;
  summary.set_bytes(bytes);
  summary.set_regions(entry.regions.size());
  summary.set_inputs(input_paths(entry).size());
  summary.set_hits(entry.hits);
  summary.set_built_at(seconds_of(entry.built_ns));
  summary.set_used_at(seconds_of(entry.used_ns));
  summary.set_build_seconds(entry.build_seconds);
  summary.set_rebuilt_for(entry.rebuilt_for);
  summary.set_stack_limit(entry.launch.stack_limit);
  assign_all(*summary.mutable_variables(), entry.launch.variables);
  summary.set_working_folder(entry.depends_on_working_folder ? entry.launch.working_folder : "");
  if (entry.refusal) add_refusal(summary, *entry.refusal);
  return summary;
}

// Null if the cache cannot be used, as when it is another user's. `status` then shows the reason.
cache::Store* usable_store(CacheManager& cache_manager) {
  try {
    return &cache_manager.store();
  } catch (const Error& error) {
    cache_manager.recover(error);
    return nullptr;
  }
}

control::ReportedLaunch describe(const LastLaunch& last) {
  control::ReportedLaunch object;
  object.set_outcome(last.outcome);
  object.set_at(seconds_of(last.at_ns));
  object.set_reason(last.reason ? name_of(*last.reason) : "");
  object.set_message(last.message);
  object.set_changed_input(last.changed_input);
  return object;
}

template <typename Message>
void add_plugins(Message& message, Daemon& daemon, const cache::Entry& image) {
  if (image.plugin_key.empty()) return;
  for (control::ReportedPlugin& plugin :
       daemon.plugin_learner.describe({image.launch.file, image.plugin_key}))
    *message.add_plugins() = std::move(plugin);
}

control::LaunchExplanation explanation(Daemon& daemon, const LaunchSettings& launch,
                                       const LoadedEntry* loaded,
                                       const std::string& changed_input) {
  control::LaunchExplanation reply;
  reply.set_file(launch.file);
  const auto last = daemon.launches.last.find(launch.file);
  if (last != daemon.launches.last.end()) *reply.mutable_last_launch() = describe(last->second);
  reply.set_changed_input(changed_input);
  reply.set_rebuilt_for(loaded ? loaded->entry.rebuilt_for : "");
  const std::vector<cache::EntryHeading> headings = daemon.cache_manager.store().index().headings();
  reply.set_variants(std::ranges::count_if(headings, [&](const cache::EntryHeading& heading) {
    return !heading.foreign && heading.file == launch.file &&
           heading.kind <= cache::EntryKind::refusal;
  }));
  if (loaded != nullptr) add_plugins(reply, daemon, loaded->entry);

  const cache::RecordedRefusal* refusal = daemon.provider.recent_failure(launch);
  if (loaded != nullptr && changed_input.empty()) {
    refusal = loaded->entry.refusal ? &*loaded->entry.refusal : nullptr;
    reply.set_state(refusal ? control::LOOKUP_REFUSED : control::LOOKUP_FRESH);
  } else if (daemon.provider.builds().under_way(launch)) {
    reply.set_state(control::LOOKUP_BUILDING);
  } else {
    reply.set_state(refusal  ? control::LOOKUP_REFUSED
                    : loaded ? control::LOOKUP_STALE
                             : control::LOOKUP_ABSENT);
  }
  if (refusal != nullptr)
    add_refusal(reply, *refusal);
  else if (!changed_input.empty())
    add_refusal(reply, {Reason::stale, Status::failed, changed_input + " has changed"});
  return reply;
}

template <typename Message>
void set_counts(Message& message, cache::Counters counters) {
  message.set_hits(counters["hits"]);
  message.set_misses(counters["misses"]);
  message.set_saved_seconds(static_cast<double>(counters["saved_ns"]) / 1e9);
  message.set_builds(counters["builds"]);
  message.set_failed_builds(counters["failed_builds"]);
  message.set_discarded_builds(counters["discarded_builds"]);
  message.set_plugin_hits(counters["plugin_hits"]);
  message.set_plugin_misses(counters["plugin_misses"]);
  message.set_patches(counters["patches"]);
  message.set_relinks(counters["relinks"]);
  message.set_evictions(counters["evictions"]);
  for (const std::string& name : std::set<std::string>(reason_names.begin(), reason_names.end())) {
    if (counters[name] == 0) continue;
    add_pair(*message.mutable_fallbacks_by_reason(), name, counters[name]);
    message.set_fallbacks(message.fallbacks() + counters[name]);
  }
}

control::HugePages huge_pages_of(std::string_view source) {
  if (source == "file") return control::HUGE_PAGES_FILE;
  if (source == "memory") return control::HUGE_PAGES_MEMORY;
  return source == "none" ? control::HUGE_PAGES_NONE : control::HUGE_PAGES_UNTRIED;
}

}  // namespace

control::DaemonStatus report_status(Daemon& daemon) {
  cache::Store* store = usable_store(daemon.cache_manager);
  control::DaemonStatus reply;
  reply.set_running(true);
  reply.set_pid(::getpid());
  reply.set_version(OMOS_VERSION);
  reply.set_protocol(launch::version);
  reply.set_socket(daemon.sockets.path);
  reply.set_cache(daemon.cache_manager.folder());
  reply.set_cache_problem(daemon.cache_manager.problem());
  reply.set_log(log_path(daemon.sockets.path));
  reply.set_uptime_seconds(
      std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - daemon.started).count());
  reply.set_images(store ? store->index().totals().images : 0);
  reply.set_quick_images(
      std::ranges::count_if(daemon.cache_manager.memory_cache().entries(),
                            [](const LoadedEntryPtr& loaded) { return loaded->entry.is_quick; }));
  reply.set_connections(daemon.launch_listener.connections() +
                        daemon.control_listener.connections());
  reply.set_builds_running(daemon.provider.builds().running());
  reply.set_builds_queued(daemon.provider.builds().queued() +
                          (daemon.plugin_learner.is_busy() ? 1 : 0));
  reply.set_huge_pages(huge_pages_of(daemon.provider.huge_page_source()));
  return reply;
}

control::DaemonStats report_stats(Daemon& daemon) {
  cache::Store* store = usable_store(daemon.cache_manager);
  daemon.save_counts();
  control::DaemonStats reply;
  set_counts(*reply.mutable_this_daemon(), daemon.counters());
  set_counts(reply, daemon.totals.read(daemon.counters()));
  reply.set_counted_since(seconds_of(daemon.totals.counted_since_ns()));
  const cache::IndexTotals totals = store ? store->index().totals() : cache::IndexTotals();
  reply.set_images(totals.images);
  reply.set_refusals(totals.refusals);
  reply.set_plugin_sets(totals.plugin_sets);
  reply.set_plugins(totals.plugin_sets != 0 ? daemon.plugin_sets.count_plugins() : 0);
  reply.set_disk_bytes(store ? store->bytes() : 0);
  reply.set_disk_budget(daemon.config.disk_budget);
  daemon.trim_memory();
  reply.set_relinkers(daemon.provider.relinkers().size());
  reply.set_relinker_bytes(daemon.provider.relinkers().memory_bytes());
  reply.set_slid_copy_bytes(daemon.copies.memory_bytes());
  reply.set_memory_bytes(daemon.cache_manager.memory_cache().memory_bytes() +
                         reply.slid_copy_bytes() + reply.relinker_bytes());
  reply.set_memory_budget(daemon.config.memory_budget);
  return reply;
}

control::ImageList list_entries(Daemon& daemon) {
  const std::set<std::string> pins = readable_pins(daemon.config);
  cache::Index& index = daemon.cache_manager.store().index();
  const std::vector<cache::EntryHeading> headings = index.headings();
  control::ImageList reply;
  for (auto heading = headings.rbegin(); heading != headings.rend(); ++heading)
    if (const std::optional<cache::Entry> entry = index.entry(heading->id);
        entry && heading->kind != cache::EntryKind::plugin_view)
      *(heading->kind == cache::EntryKind::plugin_set ? reply.add_plugin_sets()
                                                      : reply.add_images()) =
          summarize(*entry, pins);
  for (const Conflict& conflict :
       recorded_conflicts(daemon.cache_manager.store().state_folder() + "/placement")) {
    control::AddressConflict& row = *reply.add_conflicts();
    row.set_name(conflict.name);
    row.set_obstacle(conflict.obstacle);
    row.set_wanted(conflict.wanted.value);
    row.set_given(conflict.given.value);
  }
  return reply;
}

control::BuildReport report_build(Daemon& daemon, const ImageQuery& query, const Answer& answer) {
  control::BuildReport reply;
  reply.set_file(query.launch.file);
  const bool has_image = answer.outcome == launch::Outcome::image;
  reply.set_state(has_image ? control::ENTRY_IMAGE : control::ENTRY_REFUSED);
  control::BuildDetails& details = *reply.mutable_details();
  details.set_cached(answer.loaded != nullptr && query.builds_awaited == 0);
  assign_all(*details.mutable_warnings(),
             answer.loaded ? answer.loaded->entry.warnings : query.warnings);
  if (answer.loaded) {
    if (const std::string cost = answer.loaded->why_too_costly(); !cost.empty())
      details.add_warnings(cost);
    *details.mutable_image() = summarize(answer.loaded->entry, readable_pins(daemon.config));
  }
  if (!has_image) {
    control::ReportedRefusal& refusal = *reply.mutable_refusal();
    add_refusal(refusal, answer.refusal);
    refusal.set_status(static_cast<int>(answer.refusal.status));
    refusal.set_falls_back(!answer.refusal.fallback_executable.empty());
  }
  return reply;
}

control::ImageDescription describe_image(Daemon& daemon, const Answer& answer) {
  if (answer.outcome != launch::Outcome::image)
    throw Error(answer.refusal.status, answer.refusal.message);
  const cache::Entry& entry = answer.loaded->entry;
  if ((load<launch::Manifest>(bytes_of(entry.manifest)).flags & launch::program_list) != 0)
    throw Error(Status::failed, "each of its programs has an image of its own; name one of them");
  cache::Store& store = daemon.cache_manager.store();
  control::ImageDescription reply;
  control::ImageReport& report = *reply.mutable_report();
  if (!report.ParseFromString(store.index().report(entry.id)) || !report.has_map())
    throw Error(Status::failed, "the image's report is damaged; omosctl evict has it built again");

  control::EntryDetails& details = *reply.mutable_cache();
  *details.mutable_summary() = summarize(entry, readable_pins(daemon.config));
  assign_all(*details.mutable_warnings(), entry.warnings);
  assign_all(*details.mutable_input_paths(), input_paths(entry));
  for (const cache::RegionName& region : entry.regions) {
    control::ReportedRegion& file = *details.add_region_files();
    file.set_path(store.region_path(region.digest));
    file.set_bytes(region.size);
    file.set_huge(region.huge);
  }
  uint64_t huge_bytes = 0;
  for (const RegionPtr& region : answer.loaded->regions) huge_bytes += region->huge_bytes;
  details.set_huge_page_bytes(huge_bytes);
  add_plugins(reply, daemon, entry);
  return reply;
}

void explain(Daemon& daemon, const LaunchSettings& launch, const Respond& respond) {
  const LoadedEntryPtr loaded = daemon.cache_manager.find(launch);
  const auto changed = std::make_shared<std::string>(loaded ? loaded->changed_input : "");
  std::vector<cache::Dependency> dependencies;
  if (loaded && changed->empty()) dependencies = loaded->entry.dependencies;
  daemon.loop.in_background(
      [changed, dependencies]() mutable {
        if (changed->empty()) *changed = compare_contents(dependencies);
      },
      [&daemon, launch, loaded, changed, respond] {
        respond([&](control::ControlReply& reply) {
          *reply.mutable_explanation() = explanation(daemon, launch, loaded.get(), *changed);
        });
      });
}

}  // namespace omos::daemon
