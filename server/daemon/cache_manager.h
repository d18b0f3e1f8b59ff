// A hit should touch no disk, and a broken cache should stop no program. So this class keeps the
// entries in memory in step with those on disk, keeps both within their budgets, and carries on
// when the cache's folder is deleted, damaged, read-only or full.
//
// While the folder cannot be written, a spare one beside the socket stands in, so that blueprints
// which cannot fall back still run.
#pragma once

#include <memory>
#include <string>

#include "cache/store.h"
#include "server/daemon/backoff.h"
#include "server/daemon/config/config.h"
#include "server/daemon/memory_cache.h"

namespace omos::daemon {

class CacheManager {
 public:
  CacheManager(const Config& config, std::string folder, std::string spare_folder,
               std::string platform);

  // Opens it if need be. Whoever catches an Error from the store passes it to recover().
  cache::Store& store();
  MemoryCache& memory_cache() { return memory_cache_; }
  Backoff& backoff() { return backoff_; }
  // Whether another process is writing to the index, so that writing now would hold up every hit.
  bool index_is_locked() { return store_ && store_->index().is_locked(); }
  // Notices a folder that was deleted or has become usable again, and addresses that are too old.
  void check();
  // Applies the remedy for the error's CacheFault. False if another try would fail in the same way.
  bool recover(const Error& error);
  // Changes whenever builds that are under way lose their folder or their addresses.
  uint64_t generation() const { return generation_; }

  LoadedEntryPtr find(const LaunchSettings& launch);
  LoadedEntryPtr publish(cache::Entry entry, const std::string& report,
                         const std::string& work_folder);
  void load_recent(size_t count);
  // Hits are counted in memory. This writes the counts and times to the index.
  void save_uses();
  // The index of the cache's own folder, if that is open. The spare one does not outlast the
  // daemon.
  cache::Index* lasting_index() { return store_ && !on_spare_ ? &store_->index() : nullptr; }
  // Calls `write` in a transaction on that index. False if there is none, or if it is locked or
  // cannot be written: what was to be saved should then be kept for another try.
  bool try_to_save(const std::function<void(cache::Index&)>& write);

  void evict(const std::vector<std::string>& ids);
  void enforce_budgets();
  uint64_t rerandomize();
  void shut_down();

  const std::string& folder() const {
    return store_ ? store_->folder() : on_spare_ ? spare_folder_ : folder_;
  }
  const std::string& problem() const { return problem_; }
  uint64_t evictions() const { return evictions_; }

 private:
  void close();
  void move_to_spare(const std::string& problem);
  void try_own_folder();
  LoadedEntryPtr keep_loaded(cache::Entry entry);

  const Config& config_;
  const std::string folder_;
  const std::string spare_folder_;
  const std::string platform_;
  std::unique_ptr<cache::Store> store_;
  MemoryCache memory_cache_;
  Backoff backoff_;
  uint64_t generation_ = 0;
  uint64_t evictions_ = 0;
  int64_t drawn_ns_ = 0;

  bool on_spare_ = false;
  std::string problem_;
  Clock::time_point failed_at_;
  uint64_t free_bytes_wanted_ = 0;
};

}  // namespace omos::daemon
