// The control commands that change the cache. Whatever reads whole files does so in the background.
#include <algorithm>

#include "proto/repeated_fields.h"
#include "server/daemon/control/commands.h"
#include "server/daemon/control/pins.h"
#include "server/daemon/log.h"

namespace omos::daemon {
namespace {

constexpr size_t entries_per_batch = 64;
constexpr int64_t longest_job_ns = 86400 * 1'000'000'000LL;

// Whether this is a name that omosctl gives the blueprints it makes for --with: PROGRAM-DIGEST.omos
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

control::SpaceFreed evict_and_report(
    CacheManager& cache_manager, const std::set<std::string>& ids, const Action& also = [] {}) {
  const uint64_t before = cache_manager.store().bytes();
  cache_manager.evict({ids.begin(), ids.end()});
  also();
  const uint64_t after = cache_manager.store().bytes();
  control::SpaceFreed reply;
  reply.set_evicted(ids.size());
  reply.set_freed_bytes(before - std::min(before, after));
  reply.set_disk_bytes(after);
  return reply;
}

// Goes through the entries a batch at a time, so that hits are served in between.
class GarbageCollection : public std::enable_shared_from_this<GarbageCollection> {
 public:
  GarbageCollection(Daemon& daemon, Respond respond)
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
    daemon_.loop.in_background([self] { self->find_stale(); },
                               [self] { self->continue_or_finish(); });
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

  void continue_or_finish() {
    if (unseen_.empty())
      return respond_(
          [this](control::ControlReply& reply) { *reply.mutable_collection() = finish(); });
    try {
      take_batch();
    } catch (const Error&) {
      respond_([](control::ControlReply&) { throw; });
    }
  }

  control::SpaceFreed finish() {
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

struct RegionCheck {
  cache::RegionName region;
  std::string path;
  std::string problem;  // empty if the region is sound
};

control::VerifyReport evict_damaged(CacheManager& cache_manager,
                                    const std::vector<RegionCheck>& checks) {
  cache::Index& index = cache_manager.store().index();
  control::VerifyReport reply;
  reply.set_images(index.totals().images);
  const auto add_damage = [&](const std::string& path, const std::string& problem) {
    log("{}: {}", path, problem);
    control::DamagedFile& damage = *reply.add_damaged();
    damage.set_path(path);
    damage.set_problem(problem);
  };
  std::set<std::string> to_evict;
  for (const RegionCheck& check : checks) {
    if (check.problem.empty()) continue;
    const std::vector<std::string> users = index.users_of(check.region.digest);
    if (!users.empty() || check.region.digest.empty()) add_damage(check.path, check.problem);
    to_evict.insert(users.begin(), users.end());
  }
  for (const cache::EntryHeading& heading : index.headings()) {
    if (heading.foreign || index.entry(heading.id)) continue;
    add_damage(heading.file, "its record in the index is damaged");
    to_evict.insert(heading.id);
  }
  reply.set_regions(std::ranges::count_if(
      checks, [](const RegionCheck& check) { return !check.region.digest.empty(); }));
  reply.set_evicted(evict_and_report(cache_manager, to_evict).evicted());
  return reply;
}

}  // namespace

control::EvictionReport evict(CacheManager& cache_manager, const std::vector<std::string>& names) {
  const std::vector<cache::EntryHeading> headings = cache_manager.store().index().headings();
  std::set<std::string> ids;
  control::EvictionReport reply;
  for (const std::string& name : names) {
    bool known = false;
    for (const cache::EntryHeading& heading : headings) {
      if (!is_named(heading, name)) continue;
      ids.insert(heading.id);
      known = true;
    }
    if (!known) reply.add_unknown(name);
  }
  *reply.mutable_freed() = evict_and_report(cache_manager, ids);
  return reply;
}

control::EvictionReport evict_all(Daemon& daemon) {
  CacheManager& cache_manager = daemon.cache_manager;
  const Pins pins = read_pins(daemon.config);
  std::set<std::string> ids;
  for (const cache::EntryHeading& heading : cache_manager.store().index().headings())
    if (!pins.contains(heading.file)) ids.insert(heading.id);
  control::EvictionReport reply;
  *reply.mutable_freed() =
      evict_and_report(cache_manager, ids, [&] { cache_manager.store().trim_derived(0); });
  return reply;
}

control::PinList set_pinned(Daemon& daemon, const std::vector<std::string>& names, bool pinned) {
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
  control::PinList reply;
  assign_all(*reply.mutable_pinned(), pins);
  return reply;
}

void collect_garbage(Daemon& daemon, const Respond& respond) {
  std::make_shared<GarbageCollection>(daemon, respond)->take_batch();
}

void verify(Daemon& daemon, const Respond& respond) {
  CacheManager& cache_manager = daemon.cache_manager;
  const auto checks = std::make_shared<std::vector<RegionCheck>>();
  try {
    cache_manager.store().index().check_integrity();
  } catch (const cache::DamagedIndex& error) {
    cache_manager.recover(error);
    checks->push_back({{}, cache_manager.folder(), error.what()});
  }
  for (const cache::RegionName& region : cache_manager.store().index().regions())
    checks->push_back({region, cache_manager.store().region_path(region.digest)});
  daemon.loop.in_background(
      [checks] {
        for (RegionCheck& check : *checks)
          if (check.problem.empty()) check.problem = region_problem(check.path, check.region);
      },
      [&cache_manager, checks, respond] {
        respond([&](control::ControlReply& reply) {
          *reply.mutable_verification() = evict_damaged(cache_manager, *checks);
        });
      });
}

}  // namespace omos::daemon
