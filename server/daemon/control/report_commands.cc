// The control commands that only look.

#include <algorithm>
#include <numeric>

#include "server/daemon/control/commands.h"
#include "server/daemon/control/pins.h"
#include "server/place/placer.h"

namespace omos::daemon {
namespace {

int64_t seconds_of(int64_t nanoseconds) { return nanoseconds / 1'000'000'000; }

// A damaged list of pins is for `pin` to complain about.
Pins readable_pins(const Config& config) {
  try {
    return read_pins(config);
  } catch (const Error&) {
    return {};
  }
}

void add_refusal(Json::Value& object, const cache::Refusal& refusal) {
  object["reason"] = name_of(refusal.reason);
  object["message"] = refusal.message;
}

std::vector<std::string> input_paths(const cache::Entry& entry) {
  std::vector<std::string> paths;
  for (const cache::Dependency& dependency : entry.dependencies)
    if (dependency.kind == cache::Dependency::Kind::content) paths.push_back(dependency.path);
  return paths;
}

Json::Value summarize(const cache::Entry& entry, const std::set<std::string>& pins) {
  Json::Value summary;
  summary["id"] = entry.id;
  summary["file"] = entry.launch.file;
  summary["state"] = entry.refusal ? "refused" : "image";
  summary["pinned"] = pins.contains(entry.launch.file);
  uint64_t bytes = 0;
  for (const cache::RegionName& region : entry.regions) bytes += region.size;
  summary["bytes"] = bytes;
  summary["regions"] = entry.regions.size();
  summary["inputs"] = input_paths(entry).size();
  summary["hits"] = entry.hits;
  summary["built_at"] = seconds_of(entry.built_ns);
  summary["used_at"] = seconds_of(entry.used_ns);
  summary["build_seconds"] = entry.build_seconds;
  summary["rebuilt_for"] = entry.rebuilt_for;
  summary["stack_limit"] = entry.launch.stack_limit;
  summary["variables"] = json_list(entry.launch.variables);
  summary["working_folder"] = entry.depends_on_working_folder ? entry.launch.working_folder : "";
  if (entry.refusal) add_refusal(summary, *entry.refusal);
  return summary;
}

// Nothing while the cache is another user's; status says why.
cache::Store* usable_store(CacheManager& cache_manager) {
  try {
    return &cache_manager.store();
  } catch (const Error& error) {
    cache_manager.recover(error);
    return nullptr;
  }
}

Json::Value describe(const LastLaunch& last) {
  Json::Value object;
  object["outcome"] = last.outcome;
  object["at"] = seconds_of(last.at_ns);
  object["reason"] = last.reason ? name_of(*last.reason) : "";
  object["message"] = last.message;
  object["changed_input"] = last.changed_input;
  return object;
}

Json::Value explanation(Daemon& daemon, const LaunchSettings& launch, const LoadedEntry* loaded,
                        const std::string& changed_input) {
  Json::Value reply;
  reply["file"] = launch.file;
  const auto last = daemon.launches.last.find(launch.file);
  reply["last_launch"] =
      last != daemon.launches.last.end() ? describe(last->second) : Json::Value();
  reply["reason"] = reply["message"] = "";
  reply["changed_input"] = changed_input;
  reply["rebuilt_for"] = loaded ? loaded->entry.rebuilt_for : "";
  const std::vector<cache::EntryHeading> headings = daemon.cache_manager.store().index().headings();
  reply["variants"] =
      std::count_if(headings.begin(), headings.end(), [&](const cache::EntryHeading& heading) {
        return !heading.foreign && heading.file == launch.file;
      });

  const cache::Refusal* refusal = daemon.provider.setback(launch);
  if (loaded != nullptr && changed_input.empty()) {
    refusal = loaded->entry.refusal ? &*loaded->entry.refusal : nullptr;
    reply["state"] = refusal ? "refused" : "fresh";
  } else if (daemon.provider.builds().under_way(launch)) {
    reply["state"] = "building";
  } else {
    reply["state"] = refusal ? "refused" : loaded ? "stale" : "absent";
  }
  if (refusal != nullptr)
    add_refusal(reply, *refusal);
  else if (!changed_input.empty())
    add_refusal(reply, {Reason::stale, Status::failed, changed_input + " has changed"});
  return reply;
}

}  // namespace

Json::Value report_status(Daemon& daemon) {
  cache::Store* store = usable_store(daemon.cache_manager);
  Json::Value reply;
  reply["pid"] = ::getpid();
  reply["version"] = OMOS_VERSION;
  reply["protocol"] = launch::version;
  reply["socket"] = daemon.sockets.path;
  reply["cache"] = daemon.cache_manager.folder();
  reply["cache_problem"] = daemon.cache_manager.problem();
  reply["log"] = log_path(daemon.sockets.path);
  reply["uptime_seconds"] =
      std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - daemon.started).count();
  reply["images"] = store ? store->index().totals().images : 0;
  reply["connections"] =
      daemon.launch_listener.connections() + daemon.control_listener.connections();
  reply["builds_running"] = daemon.provider.builds().running();
  reply["builds_queued"] = daemon.provider.builds().queued();
  reply["huge_pages"] = daemon.provider.huge_page_source();
  return reply;
}

Json::Value report_stats(Daemon& daemon) {
  cache::Store* store = usable_store(daemon.cache_manager);
  const LaunchRecords& launches = daemon.launches;
  Json::Value reply;
  reply["hits"] = launches.hits;
  reply["misses"] = launches.misses;
  reply["builds"] = daemon.provider.counts().completed;
  reply["failed_builds"] = daemon.provider.counts().failed;
  reply["discarded_builds"] = daemon.provider.counts().discarded;
  reply["evictions"] = daemon.cache_manager.evictions();
  reply["fallbacks"] =
      std::accumulate(launches.fallbacks.begin(), launches.fallbacks.end(), uint64_t{0});
  reply["fallbacks_by_reason"] = Json::objectValue;
  for (size_t reason = 0; reason < reason_names.size(); ++reason)
    if (launches.fallbacks[reason] != 0)
      reply["fallbacks_by_reason"][reason_names[reason]] = launches.fallbacks[reason];
  const cache::IndexTotals totals = store ? store->index().totals() : cache::IndexTotals();
  reply["images"] = totals.images;
  reply["refusals"] = totals.refusals;
  reply["disk_bytes"] = store ? store->bytes() : 0;
  reply["disk_budget"] = daemon.config.disk_budget;
  reply["memory_bytes"] = daemon.cache_manager.memory_cache().memory_bytes();
  reply["memory_budget"] = daemon.config.memory_budget;
  return reply;
}

Json::Value list_entries(Daemon& daemon) {
  const std::set<std::string> pins = readable_pins(daemon.config);
  cache::Index& index = daemon.cache_manager.store().index();
  const std::vector<cache::EntryHeading> headings = index.headings();
  Json::Value reply;
  reply["images"] = Json::arrayValue;
  for (auto heading = headings.rbegin(); heading != headings.rend(); ++heading)
    if (const std::optional<cache::Entry> entry = index.entry(heading->id))
      reply["images"].append(summarize(*entry, pins));
  reply["conflicts"] = Json::arrayValue;
  for (const Conflict& conflict :
       recorded_conflicts(daemon.cache_manager.store().state_folder() + "/placement")) {
    Json::Value& row = reply["conflicts"].append(Json::objectValue);
    row["name"] = conflict.name;
    row["obstacle"] = conflict.obstacle;
    row["wanted"] = conflict.wanted.value;
    row["given"] = conflict.given.value;
  }
  return reply;
}

Json::Value report_build(Daemon& daemon, const ImageQuery& query, const Answer& answer) {
  Json::Value reply;
  reply["file"] = query.launch.file;
  reply["state"] = answer.outcome == launch::Outcome::image ? "image" : "refused";
  reply["cached"] = answer.loaded != nullptr && query.builds_awaited == 0;
  reply["warnings"] = json_list(answer.loaded ? answer.loaded->entry.warnings : query.warnings);
  if (const std::string cost = answer.loaded ? answer.loaded->why_too_costly() : ""; !cost.empty())
    reply["warnings"].append(cost);
  reply["image"] =
      answer.loaded ? summarize(answer.loaded->entry, readable_pins(daemon.config)) : Json::Value();
  if (answer.outcome != launch::Outcome::image) {
    add_refusal(reply, answer.refusal);
    reply["status"] = static_cast<int>(answer.refusal.status);
    reply["falls_back"] = !answer.refusal.fallback_executable.empty();
  }
  return reply;
}

Json::Value report_image(Daemon& daemon, const Answer& answer) {
  if (answer.outcome != launch::Outcome::image)
    throw Error(answer.refusal.status, answer.refusal.message);
  const cache::Entry& entry = answer.loaded->entry;
  cache::Store& store = daemon.cache_manager.store();
  Json::Value reply = parse_json(store.index().report(entry.id));
  if (!reply.isObject())
    throw Error(Status::failed, "the image's report is damaged; omosctl evict has it built again");

  Json::Value& facts = reply["cache"] = summarize(entry, readable_pins(daemon.config));
  facts["warnings"] = json_list(entry.warnings);
  facts["input_paths"] = json_list(input_paths(entry));
  facts["region_files"] = Json::arrayValue;
  for (const cache::RegionName& region : entry.regions) {
    Json::Value& file = facts["region_files"].append(Json::objectValue);
    file["path"] = store.region_path(region.digest);
    file["bytes"] = region.size;
    file["huge"] = region.huge;
  }
  uint64_t huge_bytes = 0;
  for (const RegionPtr& region : answer.loaded->regions) huge_bytes += region->huge_bytes;
  facts["huge_page_bytes"] = huge_bytes;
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
        respond([&] { return explanation(daemon, launch, loaded.get(), *changed); });
      });
}

}  // namespace omos::daemon
