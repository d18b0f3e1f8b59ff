// The running daemon: it owns the parts that serve launches, counts what they answered, and does
// the periodic work. It exits when nobody needs it or when a new daemon would do better, since the
// next launch starts one.
#pragma once

#include <array>
#include <string>
#include <unordered_map>

#include "proto/folders.h"
#include "server/daemon/connections.h"
#include "server/daemon/copy_pool.h"
#include "server/daemon/excepted_programs.h"
#include "server/daemon/image_provider.h"
#include "server/daemon/plugin_learner.h"
#include "server/daemon/startup.h"
#include "server/daemon/totals.h"
#include "server/daemon/watcher.h"

namespace omos::daemon {

struct LastLaunch {
  const char* outcome = "";
  int64_t at_ns = 0;
  std::optional<Reason> reason;
  std::string message;
  std::string changed_input;
  std::weak_ptr<LoadedEntry> served;  // by a hit
  int64_t saving_ns = 0;
};

struct LaunchRecords {
  uint64_t hits = 0;
  uint64_t misses = 0;
  int64_t saved_ns = 0;
  std::array<uint64_t, reason_names.size()> fallbacks{};
  std::unordered_map<std::string, LastLaunch> last;  // by file
};

class Daemon {
 public:
  Daemon(Sockets sockets, Config config, const std::string& cache_folder,
         StartWorker start_worker = start_worker_process);
  // Serves until it is stopped, idle, unreachable or out of date.
  void run();

  // Whether clients that are still connected should give up, or start another daemon.
  enum class Departure { stopped, replaceable };
  void leave(Departure departure, std::string_view why);
  void reload_config();
  // All that it has counted since it started. Each reason for a fallback has a counter of its name.
  cache::Counters counters() const;
  void save_counts();
  void trim_memory();  // to the budget

  Config config;
  Sockets sockets;
  const launch::RootIdentity root = own_root_identity();
  // Started by a launch and not by hand, so nobody chose its resource limits.
  bool starts_on_demand = true;
  const Clock::time_point started = Clock::now();
  EventLoop loop;
  CacheManager cache_manager;
  ImageProvider provider;
  PluginSets plugin_sets{cache_manager, provider};
  PluginLearner plugin_learner{loop, config, cache_manager, provider, plugin_sets};
  CopyPool copies{loop, config, cache_manager.memory_cache()};
  LaunchRecords launches;
  Totals totals{cache_manager};
  ExceptedPrograms excepted;
  Listener launch_listener;
  Listener control_listener;

 private:
  void adopt_config();
  void do_housekeeping();
  void maintain_cache();
  bool still_installed();
  bool idle();

  Watcher watcher_;
  Timer housekeeping_;
  uint64_t rounds_ = 0;
  bool has_scanned_cache_ = false;
  uint64_t builds_at_last_trim_ = 0;
  Clock::time_point last_build_ = Clock::now();
  FileStamp config_stamp_;
  const std::string program_;
  const FileStamp program_stamp_;
  Departure departure_ = Departure::stopped;
};

// The two protocols: proto/launch.h and proto/control.proto.
std::shared_ptr<Connection> serve_launches(Daemon& daemon, Fd socket);
std::shared_ptr<Connection> serve_control(Daemon& daemon, Fd socket);

// Throws Error unless the paths are absolute, and the strings short enough and free of NULs.
void validate(LaunchSettings& launch);

}  // namespace omos::daemon
