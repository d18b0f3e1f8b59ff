// Finds sets for processes and reports, and keeps a program's sets few.
#include "server/daemon/plugin_sets.h"

#include <unistd.h>

#include <algorithm>

#include "proto/manifest.h"
#include "proto/plugin_requests.h"
#include "proto/pseudo_variables.h"
#include "proto/records.pb.h"
#include "server/passes/dlopen/undo_table.h"

namespace omos::daemon {
namespace {

constexpr size_t max_sets_of_program = 64;
// With an opening that starts with one file. They differ in what was opened before it.
constexpr size_t max_sets_of_plugin = 4;
constexpr size_t max_catalogs = 256;
constexpr size_t max_answer_size = launch::max_plugin_request_size - sizeof(launch::Reply);

std::vector<uint64_t> opened_files(const cache::Entry& set) {
  std::vector<uint64_t> ids;
  for (size_t at = sizeof(launch::Manifest); at < set.manifest.size(); at += sizeof(uint64_t))
    ids.push_back(load<uint64_t>(bytes_of(set.manifest), at));
  return ids;
}

std::string key_of_host(const LaunchSettings& set) {
  return set.variables.at(0).substr(sizeof launch::plugin_set_variable, launch::key_digits);
}

// A plan knows a file by its stamp, so one that was only touched has changed too.
std::set<std::string> changed_files(const cache::Entry& set) {
  std::set<std::string> changed;
  for (const cache::Dependency& input : set.dependencies)
    if (input.kind == cache::Dependency::Kind::content && stamp_of(input.path) != input.stamp)
      changed.insert(input.path);
  return changed;
}

control::PluginList report_of(cache::Index& index, const std::string& id) {
  control::PluginList list;
  if (!list.ParseFromString(index.report(id))) list.Clear();
  return list;
}

}  // namespace

LaunchSettings PluginHost::set(const std::string& openings) const {
  return {file, "/", {fmt::format("{}={}:{}", launch::plugin_set_variable, key, openings)}};
}

// It answers when the last of its sets is open, or has turned out to be of no use.
struct PluginSets::Search {
  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;
  explicit Search(std::function<void(const std::string&)> answer) : answer(std::move(answer)) {}

  void finish_one() {
    if (--unfinished != 0) return;
    answer(std::string(record_text(launch::FoundSets{static_cast<uint32_t>(known.size()), count})) +
           std::string(records_text(known)) + sets);
  }

  std::function<void(const std::string&)> answer;
  size_t unfinished = 1;
  std::vector<uint64_t> known;
  uint32_t count = 0;
  std::string sets;
};

PluginSets::PluginSets(CacheManager& cache_manager, ImageProvider& provider)
    : cache_manager_(cache_manager), provider_(provider) {
  provider.on_published = [this](const cache::Entry& entry) { note_published(entry); };
}

const PluginSets::Catalog& PluginSets::catalog_of(const PluginHost& host) {
  const std::pair version{cache_manager_.generation(), cache_manager_.evictions()};
  if (std::exchange(version_, version) != version || catalogs_.size() > max_catalogs)
    catalogs_.clear();
  if (const auto known = catalogs_.find(host); known != catalogs_.end()) return known->second;
  Catalog catalog;
  cache::Store& store = cache_manager_.store();
  for (const std::string& id : store.index().plugin_sets(host.file))
    if (const std::optional<cache::Entry> set = store.index().entry(id);
        set && key_of_host(set->launch) == host.key)
      catalog.sets.push_back({set->launch, opened_files(*set)});
  const std::string path = fmt::format("{}/{}.host", store.derived().folder(), host.key);
  records::PluginHost described;
  catalog.names_plugins =
      exists(path) && described.ParseFromString(read_file(path)) && described.named_size() != 0;
  return catalogs_[host] = std::move(catalog);
}

void PluginSets::find(const PluginHost& host, uint64_t file, bool waits,
                      const std::function<void(const std::string&)>& answer) {
  if (!waits || !names_plugins(host) || provider_.recent_failure(host.set()) != nullptr)
    return open_sets(host, file, answer);
  build_named(host, [=, this] { open_sets(host, file, answer); });
}

void PluginSets::build_named(const PluginHost& host, const Action& done) {
  provider_.resolve(std::make_shared<ImageQuery>(
      ImageQuery{.launch = host.set(),
                 .waits = done != nullptr,
                 .on_answer = [done](const ImageQuery&, const Answer&) {
                   if (done) done();
                 }}));
}

void PluginSets::open_sets(const PluginHost& host, uint64_t file,
                           const std::function<void(const std::string&)>& answer) {
  const auto search = std::make_shared<Search>(answer);
  std::vector<LaunchSettings> wanted;
  try {
    for (const Set& set : catalog_of(host).sets) {
      std::ranges::copy(set.opened, std::back_inserter(search->known));
      if (std::ranges::count(set.opened, file) != 0) wanted.push_back(set.launch);
    }
  } catch (const Error& error) {
    cache_manager_.recover(error);
  }
  const auto add = [this, search](const ImageQuery&, const Answer& found) {
    if (found.outcome == launch::Outcome::image) {
      const std::string paths = paths_of(*found.loaded);
      if (sizeof(launch::FoundSets) + records_text(search->known).size() + search->sets.size() +
              paths.size() <=
          max_answer_size) {
        search->sets += paths;
        hits_ += ++search->count == 1 ? 1 : 0;
        ++found.loaded->entry.hits;
        found.loaded->note_use(wall_clock_ns());
      }
    }
    search->finish_one();
  };
  search->unfinished += wanted.size();
  // The process compares each plugin's stamp itself.
  for (LaunchSettings& set : wanted)
    provider_.resolve(std::make_shared<ImageQuery>(ImageQuery{.launch = std::move(set),
                                                              .wants_prompt_answer = true,
                                                              .checks_inputs = true,
                                                              .orders_builds = false,
                                                              .on_answer = add}));
  search->finish_one();
}

// A process opens regions by path, and only those that it uses, so it holds no descriptor between
// two calls of dlopen. A copy in memory has a path only through this daemon's descriptor.
std::string PluginSets::paths_of(const LoadedEntry& set) {
  std::string paths(record_text(uint64_t{set.regions.size()}));
  for (size_t index = 0; index < set.regions.size(); ++index) {
    const cache::OpenRegion& region = *set.regions[index];
    const bool is_copy = region.memory_bytes != 0;
    std::string path = is_copy
                           ? fmt::format("/proc/{}/fd/{}", ::getpid(), region.fd.get())
                           : cache_manager_.store().region_path(set.entry.regions[index].digest);
    const uint64_t id = id_of(is_copy ? stamp_of(path) : region.stamp);
    path.resize(align_up(path.size() + 1, 8));
    paths += record_text(launch::RegionPath{id, sizeof(launch::RegionPath) + path.size()});
    paths += path;
  }
  return paths;
}

void PluginSets::note_published(const cache::Entry& entry) {
  if (entry.kind() == cache::EntryKind::plugin_set) {
    catalogs_.erase({entry.launch.file, key_of_host(entry.launch)});
    enforce_limits(entry);
  } else if (const PluginHost host{entry.launch.file, entry.plugin_key};
             !host.key.empty() && names_plugins(host)) {
    build_named(host);
  }
}

void PluginSets::enforce_limits(const cache::Entry& newest) {
  cache_manager_.save_uses();
  cache::Index& index = cache_manager_.store().index();
  std::map<std::pair<std::string, uint64_t>, size_t> sets_by_plugin;
  std::vector<std::string> surplus;
  size_t kept = 0;
  for (const std::string& id : index.plugin_sets(newest.launch.file)) {
    const std::optional<cache::Entry> set = index.entry(id);
    bool is_surplus = !set || kept == max_sets_of_program;
    for (const uint64_t file : is_surplus ? std::vector<uint64_t>() : opened_files(*set))
      is_surplus |= ++sets_by_plugin[{key_of_host(set->launch), file}] > max_sets_of_plugin;
    if (is_surplus && id != newest.id)
      surplus.push_back(id);
    else
      ++kept;
  }
  if (!surplus.empty()) cache_manager_.evict(surplus);
}

void PluginSets::evict_stale(const PluginHost& host) {
  catalogs_.erase(host);  // another daemon may have added some
  std::vector<std::string> stale;
  for (const Set& set : std::vector(catalog_of(host).sets))
    if (const LoadedEntryPtr loaded = cache_manager_.find(set.launch);
        loaded && !(loaded->changed_input.empty() && changed_files(loaded->entry).empty()))
      stale.push_back(loaded->entry.id);
  if (!stale.empty()) cache_manager_.evict(stale);
}

std::vector<control::ReportedPlugin> PluginSets::describe(const PluginHost& host) {
  catalogs_.erase(host);
  std::vector<control::ReportedPlugin> plugins;
  std::set<std::string> listed;
  for (const Set& set : std::vector(catalog_of(host).sets)) {
    const LoadedEntryPtr loaded = cache_manager_.find(set.launch);
    if (!loaded) continue;
    const std::set<std::string> changed = changed_files(loaded->entry);
    control::PluginList list = report_of(cache_manager_.store().index(), loaded->entry.id);
    for (control::ReportedPlugin& plugin : *list.mutable_plugins()) {
      if (!listed.insert(plugin.path()).second) continue;
      if (changed.contains(plugin.path())) {
        plugin.set_prelinked(false);
        plugin.set_reason("it has changed since it was prelinked");
      }
      plugins.push_back(std::move(plugin));
    }
  }
  return plugins;
}

uint64_t PluginSets::count_plugins() {
  cache::Index& index = cache_manager_.store().index();
  std::set<std::string> paths;
  for (const cache::EntryHeading& heading : index.headings()) {
    if (heading.foreign || heading.kind != cache::EntryKind::plugin_set) continue;
    const control::PluginList list = report_of(index, heading.id);
    for (const control::ReportedPlugin& plugin : list.plugins())
      if (plugin.prelinked()) paths.insert(plugin.path());
  }
  return paths.size();
}

}  // namespace omos::daemon
