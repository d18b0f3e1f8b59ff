// omosctl verify: checks the index, hashes every region in the background, and drops the images
// that are damaged.
#include <algorithm>
#include <exception>

#include "server/daemon/control/commands.h"
#include "server/daemon/log.h"

namespace omos::daemon {
namespace {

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
  // A lack of descriptors or memory fails the command, since it says nothing about the regions.
  const auto failure = std::make_shared<std::exception_ptr>();
  daemon.loop.in_background(
      [checks, failure] {
        try {
          for (RegionCheck& check : *checks)
            if (check.problem.empty()) check.problem = region_damage(check.path, check.region);
        } catch (const Error&) {
          *failure = std::current_exception();
        }
      },
      [&cache_manager, checks, failure, respond] {
        respond([&](control::ControlReply& reply) {
          if (*failure) std::rethrow_exception(*failure);
          *reply.mutable_verification() = evict_damaged(cache_manager, *checks);
        });
      });
}

}  // namespace omos::daemon
