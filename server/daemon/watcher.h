// Rebuilds images soon after their inputs change, as in a package upgrade. This only saves time:
// each launch checks for itself, so a missed event does no harm.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "server/daemon/image_provider.h"

namespace omos::daemon {

class Watcher {
 public:
  Watcher(EventLoop& loop, const Config& config, MemoryCache& memory_cache,
          ImageProvider& provider);
  void watch_new_entries();

 private:
  void watch(const std::string& path);
  void forget_all();
  void read_events();
  void refresh();

  const Config& config_;
  MemoryCache& memory_cache_;
  ImageProvider& provider_;
  Watch inotify_;
  Timer quiet_;
  // Folders are watched, since an upgrade renames a new file over the old.
  std::unordered_map<int, std::unordered_set<std::string>> names_;
  std::unordered_set<std::string> paths_;
};

}  // namespace omos::daemon
