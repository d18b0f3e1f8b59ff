// The daemon's start, its work of each second, and its shutdown.
#include "server/daemon/daemon.h"

#include <elf.h>
#include <link.h>
#include <malloc.h>

#include <csignal>

#include "server/daemon/log.h"
#include "server/pipeline/build.h"

namespace omos::daemon {
namespace {

constexpr auto housekeeping_interval = std::chrono::seconds(1);
constexpr uint64_t rounds_between_saves = 15;
constexpr size_t watched_at_start = 128;

// This program's notes, which hold its build id: another omosd may build other images.
std::string own_notes() {
  std::string notes;
  ::dl_iterate_phdr(
      [](dl_phdr_info* program, size_t, void* found) {
        for (const Elf64_Phdr& header : std::span(program->dlpi_phdr, program->dlpi_phnum))
          if (header.p_type == PT_NOTE)
            static_cast<std::string*>(found)->append(
                reinterpret_cast<const char*>(program->dlpi_addr + header.p_vaddr),
                header.p_filesz);
        return 1;
      },
      &notes);
  return notes;
}

}  // namespace

Daemon::Daemon(Sockets claimed, Config loaded, const std::string& cache_folder,
               StartWorker start_worker)
    : config(std::move(loaded)),
      sockets(std::move(claimed)),
      cache_manager(config, cache_folder, sockets.path + ".spare-cache",
                    platform_key() + own_notes()),
      provider(loop, config, cache_manager, std::move(start_worker),
               [this] { return still_installed(); }),
      launch_listener(loop, config, std::move(sockets.launch),
                      [this](Fd socket) { return serve_launches(*this, std::move(socket)); }),
      control_listener(loop, config, std::move(sockets.control),
                       [this](Fd socket) { return serve_control(*this, std::move(socket)); }),
      watcher_(loop, config, cache_manager.memory_cache(), provider),
      housekeeping_(loop),
      program_(real_path("/proc/self/exe")),
      program_stamp_(stamp_of("/proc/self/exe")) {
  housekeeping_.start(housekeeping_interval, [this] { do_housekeeping(); });
}

void Daemon::run() {
  adopt_config();
  try {
    loop.start_helpers();
  } catch (const std::system_error& error) {
    sockets.withdraw();
    throw_system_error(error.code().value(), "cannot start its threads (see ulimit -u, -v and -d)");
  }
  log("omosd {} is listening, as process {}; its cache is {}", OMOS_VERSION, ::getpid(),
      cache_manager.folder());
  for (const int signal : {SIGTERM, SIGINT, SIGHUP})
    loop.on_signal(signal, [this] { leave(Departure::stopped, "it got a signal"); });
  loop.run();

  provider.builds().shut_down();
  provider.relinkers().end_all();
  try {
    save_counts();
  } catch (const Error& error) {
    cache_manager.recover(error);
  }
  cache_manager.shut_down();
  sockets.withdraw();
  // What is queued at a service manager's socket is left for the next daemon.
  const bool successor = departure_ == Departure::replaceable;
  launch_listener.shut_down(successor, !sockets.activated);
  control_listener.shut_down(successor, !sockets.control_activated);
}

void Daemon::leave(Departure departure, std::string_view why) {
  log("leaving, since {}", why);
  departure_ = departure;
  loop.stop();
}

void Daemon::adopt_config() {
  config_stamp_ = stamp_of(config.file);
  limit_log(config.log_size);
  for (const std::string& problem : config.problems) log("{}", problem);
}

void Daemon::reload_config() {
  if (stamp_of(config.file) == config_stamp_) return;
  config = load_config();
  adopt_config();
  cache_manager.backoff().forget_evictions();
  cache_manager.memory_cache().close_regions(config.memory_budget, nullptr);
  trim_memory();
  cache_manager.enforce_budgets();
}

void Daemon::trim_memory() {
  provider.relinkers().trim();
  copies.memory_of_relinkers = provider.relinkers().memory_bytes();
  copies.trim();
}

cache::Counters Daemon::counters() const {
  const BuildCounts& builds = provider.counts();
  cache::Counters counters{{"hits", launches.hits},
                           {"misses", launches.misses},
                           {"saved_ns", launches.saved_ns},
                           {"builds", builds.completed},
                           {"failed_builds", builds.failed},
                           {"discarded_builds", builds.discarded},
                           {"patches", provider.relinkers().counts().patches},
                           {"relinks", provider.relinkers().counts().links},
                           {"plugin_hits", plugin_sets.hits()},
                           {"plugin_misses", plugin_learner.misses()},
                           {"evictions", cache_manager.evictions()}};
  for (size_t reason = 0; reason < reason_names.size(); ++reason)
    counters[reason_names[reason]] = static_cast<int64_t>(launches.fallbacks[reason]);
  return counters;
}

void Daemon::save_counts() {
  provider.launch_counts().save();
  totals.save(counters());
}

// After an upgrade, the files that builds use no longer go with this program.
bool Daemon::still_installed() {
  const FileStamp stamp = stamp_of(program_);
  if (stamp.device == program_stamp_.device && stamp.inode == program_stamp_.inode) return true;
  leave(Departure::replaceable, "its program was replaced");
  return false;
}

bool Daemon::idle() {
  if (provider.builds().running() + provider.builds().queued() > 0) last_build_ = Clock::now();
  const Clock::time_point used =
      std::max({launch_listener.last_used(), control_listener.last_used(), last_build_});
  return config.idle_exit != 0 && !launch_listener.busy() && !control_listener.busy() &&
         Clock::now() > used + std::chrono::seconds(config.idle_exit);
}

void Daemon::maintain_cache() {
  reload_config();
  cache_manager.check();
  if (!has_scanned_cache_ && !cache_manager.index_is_locked()) {
    has_scanned_cache_ = true;
    cache_manager.store().sweep();
    cache_manager.load_recent(watched_at_start);
    cache_manager.enforce_budgets();
  }
  // At once, since a CI run may archive the cache or kill the daemon as soon as its job has ended.
  provider.launch_counts().save();
  if (rounds_ % rounds_between_saves == 0) {
    cache_manager.save_uses();
    totals.save(counters());
  }
  // Failed builds and relinks leave derived files too.
  const BuildCounts& counts = provider.counts();
  const RelinkCounts& relinks = provider.relinkers().counts();
  const uint64_t builds =
      counts.completed + counts.failed + counts.discarded + relinks.patches + relinks.links;
  if (builds_at_last_trim_ != builds && !cache_manager.index_is_locked()) {
    builds_at_last_trim_ = builds;
    cache_manager.enforce_budgets();
  }
}

void Daemon::do_housekeeping() {
  housekeeping_.start(housekeeping_interval, [this] { do_housekeeping(); });
  ++rounds_;
  if (!sockets.reachable()) return leave(Departure::replaceable, "its socket is gone");
  if (!launch_listener.accepting() || !control_listener.accepting())
    return leave(Departure::replaceable, "its socket has failed");
  if (!still_installed()) return;
  if (idle()) return leave(Departure::replaceable, "it is idle");
  launch_listener.dismiss_stalled();
  control_listener.dismiss_stalled();
  try {
    maintain_cache();
  } catch (const Error& error) {
    cache_manager.recover(error);
  }
  trim_memory();
  watcher_.watch_new_entries();
  ::malloc_trim(1 << 20);
}

}  // namespace omos::daemon
