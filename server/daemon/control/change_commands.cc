// The control commands that change the cache. Whatever reads whole files does so in the background.
#include <algorithm>

#include "server/daemon/control/commands.h"
#include "server/daemon/control/pins.h"
#include "server/daemon/log.h"

namespace omos::daemon {
namespace {

constexpr size_t entries_per_batch = 64;
constexpr int64_t longest_job_ns = 86400 * 1'000'000'000LL;

// PROGRAM-DIGEST.omos
bool is_generated(std::string_view name) {
  constexpr std::string_view suffix = ".omos";
  constexpr size_t digits = 16;
  if (!name.ends_with(suffix)) return false;
  name.remove_suffix(suffix.size());
  const size_t dash = name.find_last_not_of("0123456789abcdef");
  return dash != std::string_view::npos && name[dash] == '-' && name.size() - dash - 1 == digits;
}

bool is_named(const cache::EntryHeading& heading, const std::string& name) {
  return heading.id == name || heading.file == cache::tidy_path(name);
}

Json::Value evict_and_report(
    CacheManager& cache_manager, const std::set<std::string>& ids, const Action& also = [] {}) {
  const uint64_t before = cache_manager.store().bytes();
  cache_manager.evict({ids.begin(), ids.end()});
  also();
  const uint64_t after = cache_manager.store().bytes();
  Json::Value reply;
  reply["evicted"] = ids.size();
  reply["freed_bytes"] = before - std::min(before, after);
  reply["disk_bytes"] = after;
  return reply;
}

// Goes through the entries a batch at a time, so that hits are served in between.
class Collection : public std::enable_shared_from_this<Collection> {
 public:
  Collection(Daemon& daemon, Respond respond)
      : daemon_(daemon),
        respond_(std::move(respond)),
        unseen_(daemon.cache_manager.store().index().headings()) {}

  void take_batch() {
    for (batch_.clear(); !unseen_.empty() && batch_.size() < entries_per_batch;
         unseen_.pop_back()) {
      const std::string& id = unseen_.back().id;
      if (std::optional<cache::Entry> entry = daemon_.cache_manager.store().index().entry(id))
        batch_.push_back(std::move(*entry));
      else
        garbage_.insert(id);
    }
    const auto self = shared_from_this();
    daemon_.loop.in_background([self] { self->find_stale(); }, [self] { self->go_on(); });
  }

 private:
  void find_stale() {
    for (cache::Entry& entry : batch_) {
      if (!compare_contents(entry.dependencies).empty()) {
        garbage_.insert(entry.id);
        continue;
      }
      for (const cache::Dependency& dependency : entry.dependencies)
        if (dependency.path.starts_with(generated_))
          generated_in_use_.insert(omos::name_of(dependency.path));
    }
  }

  // A job under --follow names its blueprint in each exec, also once its images have been evicted.
  void sweep_generated_blueprints() const {
    const Builds& builds = daemon_.provider.builds();
    if (!is_folder(generated_) || builds.running() + builds.queued() != 0) return;
    for (const std::string& name : list_folder(generated_)) {
      const std::string path = path_from(generated_, name);
      const bool may_serve_a_job =
          name.starts_with("follow-") &&
          stamp_of(path).modified_ns + longest_job_ns > cache::wall_clock_ns();
      if (is_generated(name) && !generated_in_use_.contains(name) && !may_serve_a_job)
        ::unlink(path.c_str());
    }
    ::rmdir(generated_.c_str());
  }

  void go_on() {
    if (unseen_.empty()) return respond_([this] { return finish(); });
    try {
      take_batch();
    } catch (const Error&) {
      respond_([]() -> Json::Value { throw; });
    }
  }

  Json::Value finish() {
    CacheManager& cache_manager = daemon_.cache_manager;
    return evict_and_report(cache_manager, garbage_, [&] {
      cache_manager.store().sweep();
      cache_manager.store().trim_derived(0);
      cache_manager.enforce_budgets();
      sweep_generated_blueprints();
    });
  }

  Daemon& daemon_;
  Respond respond_;
  std::vector<cache::EntryHeading> unseen_;
  std::vector<cache::Entry> batch_;
  std::set<std::string> garbage_;
  const std::string generated_ = cache::tidy_path(generated_folder(daemon_.sockets.path));
  std::set<std::string> generated_in_use_;
};

struct Finding {
  cache::RegionName region;
  std::string path;
  std::string problem;
};

Json::Value report_findings(CacheManager& cache_manager, const std::vector<Finding>& findings) {
  cache::Index& index = cache_manager.store().index();
  Json::Value reply;
  reply["images"] = index.totals().images;
  reply["damaged"] = Json::arrayValue;
  const auto add_damage = [&](const std::string& path, const std::string& problem) {
    log("{}: {}", path, problem);
    Json::Value& damage = reply["damaged"].append(Json::objectValue);
    damage["path"] = path;
    damage["problem"] = problem;
  };
  std::set<std::string> doomed;
  for (const Finding& finding : findings) {
    if (finding.problem.empty()) continue;
    const std::vector<std::string> users = index.users_of(finding.region.digest);
    if (!users.empty() || finding.region.digest.empty()) add_damage(finding.path, finding.problem);
    doomed.insert(users.begin(), users.end());
  }
  for (const cache::EntryHeading& heading : index.headings()) {
    if (heading.foreign || index.entry(heading.id)) continue;
    add_damage(heading.file, "its record in the index is damaged");
    doomed.insert(heading.id);
  }
  reply["regions"] = std::count_if(findings.begin(), findings.end(), [](const Finding& finding) {
    return !finding.region.digest.empty();
  });
  reply["evicted"] = evict_and_report(cache_manager, doomed)["evicted"];
  return reply;
}

}  // namespace

Json::Value evict(CacheManager& cache_manager, const std::vector<std::string>& names) {
  const std::vector<cache::EntryHeading> headings = cache_manager.store().index().headings();
  std::set<std::string> ids;
  std::vector<std::string> unknown;
  for (const std::string& name : names) {
    bool known = false;
    for (const cache::EntryHeading& heading : headings) {
      if (!is_named(heading, name)) continue;
      ids.insert(heading.id);
      known = true;
    }
    if (!known) unknown.push_back(name);
  }
  Json::Value reply = evict_and_report(cache_manager, ids);
  reply["unknown"] = json_list(unknown);
  return reply;
}

Json::Value evict_all(Daemon& daemon) {
  CacheManager& cache_manager = daemon.cache_manager;
  const Pins pins = read_pins(daemon.config);
  std::set<std::string> ids;
  for (const cache::EntryHeading& heading : cache_manager.store().index().headings())
    if (!pins.contains(heading.file)) ids.insert(heading.id);
  Json::Value reply =
      evict_and_report(cache_manager, ids, [&] { cache_manager.store().trim_derived(0); });
  reply["unknown"] = Json::arrayValue;
  return reply;
}

Json::Value set_pinned(Daemon& daemon, const std::vector<std::string>& names, bool pinned) {
  const std::vector<cache::EntryHeading> headings = daemon.cache_manager.store().index().headings();
  std::vector<std::string> files;
  for (const std::string& name : names) {
    std::string& file = files.emplace_back(cache::tidy_path(name));
    for (const cache::EntryHeading& heading : headings)
      if (heading.id == name) file = heading.file;
    if (pinned && !(file.starts_with('/') && exists(file)))
      throw Error(Status::not_found, name + ": no such file or image");
  }
  const auto change = [&](Pins& pins) {
    for (const std::string& file : files) {
      if (pinned)
        pins.insert(file);
      else
        pins.erase(file);
    }
  };
  const Pins pins = files.empty() ? read_pins(daemon.config) : change_pins(daemon.config, change);
  if (!files.empty()) daemon.cache_manager.backoff().forget_evictions();
  Json::Value reply;
  reply["pinned"] = json_list(pins);
  return reply;
}

void collect_garbage(Daemon& daemon, const Respond& respond) {
  std::make_shared<Collection>(daemon, respond)->take_batch();
}

void verify(Daemon& daemon, const Respond& respond) {
  CacheManager& cache_manager = daemon.cache_manager;
  const auto findings = std::make_shared<std::vector<Finding>>();
  try {
    cache_manager.store().index().check_integrity();
  } catch (const cache::DamagedIndex& error) {
    cache_manager.recover(error);
    findings->push_back({{}, cache_manager.folder(), error.what()});
  }
  for (const cache::RegionName& region : cache_manager.store().index().regions())
    findings->push_back({region, cache_manager.store().region_path(region.digest)});
  daemon.loop.in_background(
      [findings] {
        for (Finding& finding : *findings)
          if (finding.problem.empty())
            finding.problem = region_problem(finding.path, finding.region);
      },
      [&cache_manager, findings, respond] {
        respond([&] { return report_findings(cache_manager, *findings); });
      });
}

}  // namespace omos::daemon
