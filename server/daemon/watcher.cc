// Watches the inputs of the memory cache's images through inotify.
#include "server/daemon/watcher.h"

#include <sys/inotify.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>

namespace omos::daemon {
namespace {

using namespace std::chrono_literals;

// An upgrade changes many files. Rebuilding waits for a pause, but not for ever.
constexpr auto change_quiet_time = 2s;
constexpr auto max_refresh_delay = 60s;
constexpr int64_t max_disuse_ns = 7 * 86400 * 1'000'000'000LL;
// Watches count against a limit that the user's other programs share.
constexpr size_t max_folders = 512;
constexpr size_t max_paths = 8192;

// Its build would write them, and so void the counts of another program of the same sources.
bool has_coverage_notes(const cache::Entry& entry) {
  return std::ranges::any_of(entry.dependencies, [](const cache::Dependency& dependency) {
    return dependency.path.ends_with(".gcno");
  });
}

}  // namespace

Watcher::Watcher(EventLoop& loop, const Config& config, MemoryCache& memory_cache,
                 ImageProvider& provider)
    : config_(config),
      memory_cache_(memory_cache),
      provider_(provider),
      inotify_(loop, Fd(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC))),
      quiet_(loop) {
  inotify_.when_readable([this] { read_events(); });
}

void Watcher::watch(const std::string& path) {
  if (names_.size() >= max_folders || paths_.size() >= max_paths || !paths_.insert(path).second)
    return;
  const int folder = ::inotify_add_watch(inotify_.fd(), folder_of(path).c_str(),
                                         IN_CLOSE_WRITE | IN_MOVED_TO | IN_CREATE | IN_ONLYDIR);
  if (folder >= 0) names_[folder].insert(omos::name_of(path));
  std::array<char, PATH_MAX> real;
  if (::realpath(path.c_str(), real.data()) != nullptr) watch(real.data());
}

void Watcher::watch_new_entries() {
  if (config_.rebuild_on_change == 0) return;
  bool any = false;
  for (const LoadedEntryPtr& loaded : memory_cache_.entries()) {
    if (loaded->entry.kind() != cache::EntryKind::image || std::exchange(loaded->watched, true))
      continue;
    for (const cache::Dependency& dependency : loaded->entry.dependencies)
      if (dependency.kind == cache::Dependency::Kind::content) watch(dependency.path);
    // It may have changed before the watch began.
    any = any || !check_quickly(loaded->entry.dependencies).fresh();
  }
  if (any && !quiet_.pending()) quiet_.start(change_quiet_time, [this] { refresh(); });
}

void Watcher::read_events() {
  inotify_.when_readable([this] { read_events(); });
  std::array<uint8_t, 16384> buffer;
  const ssize_t size = ::read(inotify_.fd(), buffer.data(), buffer.size());
  bool relevant = false;
  for (ssize_t at = 0; at < size;) {
    const auto event = load<inotify_event>(buffer, at);
    const char* name = reinterpret_cast<const char*>(&buffer[at]) + sizeof event;
    const auto folder = names_.find(event.wd);
    relevant |= (event.mask & IN_Q_OVERFLOW) != 0 ||
                (folder != names_.end() && (event.len == 0 || folder->second.contains(name)));
    at += sizeof event + event.len;
  }
  if (relevant) quiet_.await_pause(change_quiet_time, max_refresh_delay, [this] { refresh(); });
}

// Links may lead elsewhere now, and folders may be new ones.
void Watcher::forget_all() {
  for (const auto& [folder, names] : names_) ::inotify_rm_watch(inotify_.fd(), folder);
  names_.clear();
  paths_.clear();
}

void Watcher::refresh() {
  forget_all();
  if (config_.rebuild_on_change == 0) return;
  std::vector<LaunchSettings> outdated;
  for (const LoadedEntryPtr& loaded : memory_cache_.entries()) {
    const cache::Entry& entry = loaded->entry;
    if (entry.kind() != cache::EntryKind::image ||
        entry.used_ns + max_disuse_ns < wall_clock_ns() || has_coverage_notes(entry))
      continue;
    for (const cache::Dependency& dependency : entry.dependencies)
      if (dependency.kind == cache::Dependency::Kind::content) watch(dependency.path);
    if (!check_quickly(entry.dependencies).fresh() && exists(entry.launch.file))
      outdated.push_back(entry.launch);
  }
  for (LaunchSettings& launch : outdated)
    if (!provider_.relinkers().work_ahead(launch))
      provider_.resolve(std::make_shared<ImageQuery>(
          ImageQuery{.launch = std::move(launch), .on_answer = [](const auto&, const auto&) {}}));
}

}  // namespace omos::daemon
