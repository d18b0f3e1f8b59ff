// omosctl evict, pin and unpin: the user's say in which images the cache keeps.
#include <algorithm>

#include "proto/repeated_fields.h"
#include "server/daemon/control/commands.h"
#include "server/daemon/control/pins.h"

namespace omos::daemon {
namespace {

bool is_named(const cache::EntryHeading& heading, const std::string& name) {
  return heading.id == name || heading.file == cache::tidy_path(name);
}

}  // namespace

control::SpaceFreed evict_and_report(CacheManager& cache_manager, const std::set<std::string>& ids,
                                     const Action& also) {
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

}  // namespace omos::daemon
