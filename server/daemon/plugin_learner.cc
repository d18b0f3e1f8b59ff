// A report only counts a sighting. Files are looked at once the reports have paused.
#include "server/daemon/plugin_learner.h"

#include <algorithm>

#include "base/text.h"
#include "proto/records.pb.h"
#include "server/passes/dlopen/undo_table.h"

namespace omos::daemon {
namespace {

using namespace std::chrono_literals;
using launch::ScopeMember;

constexpr auto report_quiet_time = 300ms;
constexpr auto max_order_delay = 3s;
// A file this new may be a build's, which the next build replaces.
constexpr int64_t youth_ns = 3600 * 1'000'000'000LL;
constexpr uint64_t large_opening = 32 << 20;  // of its new files
constexpr uint64_t max_batch_bytes = 64 << 20;
constexpr size_t max_batch_openings = 64;
constexpr size_t max_sighting_bytes = 16 << 20;
constexpr size_t max_hosts = 256;

bool is_plugin(ScopeMember member) { return (member.flags & ScopeMember::in_image) == 0; }
bool is_new(ScopeMember member) { return (member.flags & ScopeMember::is_new) != 0; }

}  // namespace

const FileStamp& PluginLearner::Host::stamp_of(uint64_t id) {
  File& file = files.at(id);
  if (!file.stamp)
    file.stamp = file.path.starts_with('/') ? omos::stamp_of(file.path) : FileStamp{};
  return *file.stamp;
}

void PluginLearner::Host::forget_stamps() {
  for (auto& [id, file] : files) file.stamp.reset();
}

// Forgets the programs that have reported least recently. One that is too large alone starts
// afresh, but not in the middle of a launch.
void PluginLearner::make_room(const PluginHost& host) {
  const auto is_overfull = [&] {
    size_t bytes = 0;
    for (const auto& [other, seen] : hosts_) bytes += seen.bytes;
    return bytes > max_sighting_bytes || hosts_.size() > max_hosts;
  };
  while (is_overfull()) {
    const auto oldest = std::ranges::min_element(
        hosts_, {}, [](const auto& each) { return each.second.last_report; });
    if (oldest->first == host && oldest->second.has_due) return;
    hosts_.erase(oldest);
  }
}

void PluginLearner::learn(const PluginHost& host, uint64_t opened, std::string_view text) {
  const auto report = load<launch::OpeningReport>(bytes_of(text));
  const uint64_t count = uint64_t{report.list_sizes[0]} + report.list_sizes[1];
  const Bytes listed = slice(bytes_of(text), sizeof report, count * sizeof(ScopeMember));
  if (report.list_sizes[0] == 0 || report.list_sizes[1] == 0) fail("a scope is empty");
  text.remove_prefix(sizeof report + listed.size());
  std::vector<ScopeMember> members(count);
  std::memcpy(members.data(), listed.data(), listed.size());
  ++misses_;

  hosts_[host].last_report = Clock::now();
  make_room(host);
  Host& seen = hosts_[host];
  seen.last_report = Clock::now();
  uint64_t sum = launch::mixed(report.list_sizes[0], report.is_lazy);
  for (const ScopeMember member : members)
    sum = launch::mixed(launch::mixed(sum, member.id), member.flags);
  if (seen.bytes > max_sighting_bytes && !seen.sightings.contains(sum)) return;
  const std::string folder = take_string(text);
  for (const ScopeMember member : members) {
    if (!is_plugin(member)) continue;
    const std::string path = take_string(text);
    // A relative path counted from the folder of the time when it was opened.
    const auto [file, is_unknown] = seen.files.try_emplace(member.id);
    if (is_unknown || is_new(member)) file->second.path = cache::tidy_path(path_from(folder, path));
    if (is_unknown) seen.bytes += file->second.path.size() + 2 * sizeof(File);
  }
  seen.has_due = true;
  seen.keeps_slots |= report.keeps_slots != 0;
  Sighting& sighting = seen.sightings[sum];
  if (sighting.count == 0) {
    sighting = {std::move(members), report, opened, misses_};
    seen.bytes += listed.size() + 2 * sizeof sighting;
  }
  sighting.reason = "it has only just been seen";
  sighting.is_due = true;
  ++sighting.count;
  quiet_.await_pause(report_quiet_time, max_order_delay, [this] { order_now(); });
}

void PluginLearner::order_now() {
  try {
    for (auto& [host, seen] : hosts_)
      if (std::exchange(seen.has_due, false)) order_sets(host, seen);
  } catch (const Error& error) {
    cache_manager_.recover(error);
  }
}

bool PluginLearner::has_set(const Sighting& sighting) {
  return sighting.set && cache_manager_.find(*sighting.set) != nullptr;
}

// The size of its new files. Otherwise this notes the reason.
std::optional<uint64_t> PluginLearner::size_if_worth_building(Sighting& sighting, Host& seen) {
  const auto decline = [&](std::string reason) {
    sighting.reason = std::move(reason);
    return std::nullopt;
  };
  // Its process began before the set was there.
  if (has_set(sighting) || (sighting.set && provider_.builds().under_way(*sighting.set)))
    return decline("it is being prelinked");
  if (Clock::now() < sighting.next_order)
    return decline("its set keeps failing or being evicted, and is built again later");
  const int64_t now_ns = wall_clock_ns();
  uint64_t size = 0;
  for (const ScopeMember member : sighting.members) {
    if (!is_plugin(member)) continue;
    const auto name = [&] { return omos::name_of(seen.files.at(member.id).path); };
    const FileStamp& stamp = seen.stamp_of(member.id);
    if ((member.flags & ScopeMember::is_view) != 0) return decline("an operator changes " + name());
    if (id_of(stamp) != member.id)
      return decline(name() +
                     " has changed since it was opened, or has no path that the daemon sees");
    if (sighting.count == 1 && stamp.changed_ns + youth_ns > now_ns)
      return decline(name() + " is new, and has been opened only once");
    if (is_new(member)) size += stamp.size;
  }
  return size;
}

void PluginLearner::order_sets(const PluginHost& host, Host& seen) {
  const bool keeps_slots = std::exchange(seen.keeps_slots, false);
  seen.forget_stamps();
  sets_.evict_stale(host);
  if (sets_.names_plugins(host)) sets_.build_named(host);
  std::vector<Sighting*> batch;
  uint64_t batch_bytes = 0;
  std::map<uint64_t, Sighting*> due;
  for (auto& [sum, sighting] : seen.sightings)
    if (std::exchange(sighting.is_due, false)) due[sighting.number] = &sighting;
  for (const auto& [number, each] : due) {
    Sighting& sighting = *each;
    const std::optional<uint64_t> size = size_if_worth_building(sighting, seen);
    if (!size) continue;
    if (*size >= large_opening) {
      order(host, {&sighting}, keeps_slots);
      continue;
    }
    if (batch.size() == max_batch_openings || batch_bytes + *size > max_batch_bytes) {
      order(host, std::exchange(batch, {}), keeps_slots);
      batch_bytes = 0;
    }
    batch.push_back(&sighting);
    batch_bytes += *size;
  }
  if (!batch.empty()) order(host, batch, keeps_slots);
}

void PluginLearner::order(const PluginHost& host, const std::vector<Sighting*>& batch,
                          bool keeps_slots) {
  records::PluginOpenings openings;
  openings.set_keeps_slots(keeps_slots);
  // A set must not push its own image out of the cache.
  openings.set_code_budget(config_.disk_budget / 8 + 1);
  for (const Sighting* sighting : batch) {
    records::PluginOpenings::Opening& opening = *openings.add_openings();
    opening.set_first_list_size(sighting->report.list_sizes[0]);
    opening.set_is_lazy(sighting->report.is_lazy != 0);
    opening.set_opened(sighting->opened);
    for (const ScopeMember member : sighting->members) {
      records::PluginOpenings::Member& added = *opening.add_members();
      added.set_id(member.id);
      added.set_flags(member.flags);
      if (is_plugin(member)) added.set_path(hosts_.at(host).files.at(member.id).path);
    }
  }
  const std::string path =
      cache_manager_.store().derived().add(openings.SerializeAsString(), "openings");
  const LaunchSettings set = host.set(omos::name_of(path).substr(0, launch::key_digits));
  for (Sighting* sighting : batch) {
    sighting->set = set;
    sighting->reason = "it is being prelinked";
    // At once after the first loss, and then ever more slowly.
    sighting->next_order = Clock::now() + 4s * ((1 << 2 * std::min(sighting->orders++, 5)) - 1);
  }
  provider_.resolve(std::make_shared<ImageQuery>(
      ImageQuery{.launch = set, .on_answer = [](const auto&, const auto&) {}}));
}

std::vector<control::ReportedPlugin> PluginLearner::describe(const PluginHost& host) {
  std::vector<control::ReportedPlugin> plugins = sets_.describe(host);
  const auto seen = hosts_.find(host);
  if (seen == hosts_.end()) return plugins;
  seen->second.forget_stamps();
  for (const auto& [sum, sighting] : seen->second.sightings) {
    if (has_set(sighting)) continue;
    std::string reason = sighting.reason;
    if (sighting.set && !sighting.is_due && !provider_.builds().under_way(*sighting.set)) {
      const cache::RecordedRefusal* failure = provider_.recent_failure(*sighting.set);
      reason = failure != nullptr ? failure->message : "its set has been evicted";
    }
    const bool is_outdated = std::ranges::any_of(sighting.members, [&](ScopeMember member) {
      return is_plugin(member) && id_of(seen->second.stamp_of(member.id)) != member.id;
    });
    for (const ScopeMember member : sighting.members) {
      if (!is_plugin(member) || !is_new(member)) continue;
      const std::string& path = seen->second.files.at(member.id).path;
      auto plugin = std::ranges::find(plugins, path, &control::ReportedPlugin::path);
      if (plugin != plugins.end() && is_outdated) continue;
      if (plugin == plugins.end()) plugin = plugins.emplace(plugin);
      plugin->Clear();
      plugin->set_path(path);
      plugin->set_reason(reason);
    }
  }
  return plugins;
}

}  // namespace omos::daemon
