// A report only counts a sighting. Files are looked at once the reports have paused.
#include "server/daemon/plugin_learner.h"

#include <algorithm>

#include "base/text.h"
#include "proto/plugin_requests.h"
#include "server/passes/dlopen/undo_table.h"

namespace omos::daemon {
namespace {

using namespace std::chrono_literals;
using launch::ScopeMember;
using Member = records::PluginOpenings::Member;

constexpr auto quiet_time = 300ms;
constexpr auto max_delay = 3s;
// A file this new may be a build's, which the next build replaces.
constexpr int64_t youth_ns = 3600 * 1'000'000'000LL;
constexpr uint64_t large_opening = 32 << 20;  // of its new files
constexpr uint64_t max_batch_bytes = 64 << 20;
constexpr size_t max_batch_openings = 64;
constexpr size_t max_sighting_bytes = 8 << 20;

PluginLearner::Opening parse_opening(uint64_t opened, std::string_view text) {
  const auto report = load<launch::OpeningReport>(bytes_of(text));
  const uint64_t count = uint64_t{report.list_sizes[0]} + report.list_sizes[1];
  const Bytes members = slice(bytes_of(text), sizeof report, count * sizeof(ScopeMember));
  if (report.list_sizes[0] == 0 || report.list_sizes[1] == 0) fail("a scope is empty");
  text.remove_prefix(sizeof report + members.size());
  const std::string folder = take_string(text);
  PluginLearner::Opening opening;
  opening.set_first_list_size(report.list_sizes[0]);
  opening.set_is_lazy(report.is_lazy != 0);
  opening.set_opened(opened);
  for (uint64_t index = 0; index < count; ++index) {
    const auto member = load<ScopeMember>(members, index * sizeof(ScopeMember));
    Member& added = *opening.add_members();
    added.set_id(member.id);
    added.set_flags(member.flags);
    if ((member.flags & ScopeMember::in_image) == 0)
      added.set_path(cache::tidy_path(path_from(folder, take_string(text))));
  }
  return opening;
}

uint64_t sum_of(const PluginLearner::Opening& opening) {
  uint64_t sum = launch::mixed(opening.first_list_size(), opening.is_lazy() ? 1 : 0);
  for (const Member& member : opening.members())
    sum = launch::mixed(launch::mixed(sum, member.id()), member.flags());
  return sum;
}

bool is_at_its_path(const Member& member, const FileStamp& stamp) {
  return member.path().starts_with('/') && id_of(stamp) == member.id();
}

}  // namespace

void PluginLearner::learn(const PluginHost& host, uint64_t opened, std::string_view report) {
  Opening opening = parse_opening(opened, report);
  ++misses_;
  if (bytes_ > max_sighting_bytes) {
    hosts_.clear();
    bytes_ = 0;
  }
  Host& seen = hosts_[host];
  seen.has_due = true;
  seen.keeps_slots |= load<launch::OpeningReport>(bytes_of(report)).keeps_slots != 0;
  const auto [known, is_new] = seen.sightings.try_emplace(sum_of(opening));
  Sighting& sighting = known->second;
  if (is_new) sighting.number = misses_;
  if (is_new) bytes_ += 2 * report.size() + host.file.size() + sizeof sighting;
  sighting.opening = std::move(opening);
  sighting.reason = "it has only just been seen";
  sighting.is_due = true;
  ++sighting.count;
  if (!quiet_.pending()) first_due_ = Clock::now();
  if (Clock::now() < first_due_ + max_delay) quiet_.start(quiet_time, [this] { order_now(); });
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
std::optional<uint64_t> PluginLearner::size_if_worth_building(Sighting& sighting) {
  const auto decline = [&](std::string reason) {
    sighting.reason = std::move(reason);
    return std::nullopt;
  };
  // Its process began before the set was there.
  if (has_set(sighting) || (sighting.set && provider_.builds().under_way(*sighting.set)))
    return decline("it is being prelinked");
  if (Clock::now() < sighting.next_order)
    return decline("its set keeps failing or being evicted, and is built again later");
  uint64_t size = 0;
  for (const Member& member : sighting.opening.members()) {
    if ((member.flags() & ScopeMember::in_image) != 0) continue;
    const std::string name = omos::name_of(member.path());
    const FileStamp stamp = stamp_of(member.path());
    if ((member.flags() & ScopeMember::is_view) != 0) return decline("an operator changes " + name);
    if (!is_at_its_path(member, stamp))
      return decline(name +
                     " has changed since it was opened, or has no path that the daemon sees");
    if (sighting.count == 1 && stamp.changed_ns + youth_ns > wall_clock_ns())
      return decline(name + " is new, and has been opened only once");
    if ((member.flags() & ScopeMember::is_new) != 0) size += stamp.size;
  }
  return size;
}

void PluginLearner::order_sets(const PluginHost& host, Host& seen) {
  const bool keeps_slots = std::exchange(seen.keeps_slots, false);
  sets_.evict_stale(host);
  if (sets_.names_plugins(host)) sets_.build_named(host);
  std::vector<Sighting*> batch;
  uint64_t batch_bytes = 0;
  std::map<uint64_t, Sighting*> due;
  for (auto& [sum, sighting] : seen.sightings)
    if (std::exchange(sighting.is_due, false)) due[sighting.number] = &sighting;
  for (const auto& [number, each] : due) {
    Sighting& sighting = *each;
    const std::optional<uint64_t> size = size_if_worth_building(sighting);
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
  for (const Sighting* sighting : batch) *openings.add_openings() = sighting->opening;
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
  for (const auto& [sum, sighting] : seen->second.sightings) {
    if (has_set(sighting)) continue;
    std::string reason = sighting.reason;
    if (sighting.set && !sighting.is_due && !provider_.builds().under_way(*sighting.set)) {
      const cache::RecordedRefusal* failure = provider_.recent_failure(*sighting.set);
      reason = failure != nullptr ? failure->message : "its set has been evicted";
    }
    const bool is_outdated =
        std::ranges::any_of(sighting.opening.members(), [](const Member& member) {
          return !member.path().empty() && !is_at_its_path(member, stamp_of(member.path()));
        });
    for (const Member& member : sighting.opening.members()) {
      if ((member.flags() & ScopeMember::is_new) == 0) continue;
      auto plugin = std::ranges::find(plugins, member.path(), &control::ReportedPlugin::path);
      if (plugin != plugins.end() && is_outdated) continue;
      if (plugin == plugins.end()) plugin = plugins.emplace(plugin);
      plugin->Clear();
      plugin->set_path(member.path());
      plugin->set_reason(reason);
    }
  }
  return plugins;
}

}  // namespace omos::daemon
