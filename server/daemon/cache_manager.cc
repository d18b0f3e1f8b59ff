// Opens, trims and repairs the cache.
#include "server/daemon/cache_manager.h"

#include <unordered_set>

#include "cache/faults.h"
#include "server/daemon/control/pins.h"
#include "server/daemon/log.h"

namespace omos::daemon {
namespace {

using cache::CacheFault;

// After a failed write the folder is tried again once it has this much more room, or after a while.
constexpr uint64_t room_to_retry = 16 << 20;
constexpr auto time_to_retry = std::chrono::minutes(10);

}  // namespace

CacheManager::CacheManager(const Config& config, std::string folder, std::string spare_folder,
                           std::string platform)
    : config_(config),
      folder_(std::move(folder)),
      spare_folder_(std::move(spare_folder)),
      platform_(std::move(platform)) {
  cache::remove_claimed_folder(spare_folder_);  // left by a daemon that was killed
}

cache::Store& CacheManager::store() {
  if (store_) return *store_;
  if (!on_spare_) {
    try {
      store_ = std::make_unique<cache::Store>(folder_, platform_);
      problem_.clear();
    } catch (const Error& error) {
      const CacheFault fault = cache::fault_of(error);
      if (fault == CacheFault::locked_index || fault == CacheFault::shortage) throw;
      problem_ = error.what();
      if (fault == CacheFault::foreign_folder) throw;
      free_bytes_wanted_ = 0;
      move_to_spare(error.what());
    }
  }
  if (on_spare_) store_ = std::make_unique<cache::Store>(spare_folder_, platform_);
  drawn_ns_ = store_->index().drawn_ns();
  return *store_;
}

void CacheManager::close() {
  memory_cache_.clear();
  backoff_.forget_evictions();
  store_.reset();
  ++generation_;
}

void CacheManager::move_to_spare(const std::string& problem) {
  log("{}; using {} meanwhile", problem, spare_folder_);
  problem_ = problem;
  on_spare_ = true;
  failed_at_ = Clock::now();
}

void CacheManager::try_own_folder() {
  try {
    const cache::Store trial(folder_, platform_);
    if (trial.free_bytes() < free_bytes_wanted_ && Clock::now() < failed_at_ + time_to_retry)
      return;
  } catch (const Error&) {
    return;
  }
  log("{} is usable again", folder_);
  close();
  cache::remove_claimed_folder(spare_folder_);
  on_spare_ = false;
  problem_.clear();
}

void CacheManager::check() {
  if (on_spare_) try_own_folder();
  if (store_ && !store_->intact()) {
    log("{} was deleted, replaced or made read-only", folder());
    close();
  }
  const int64_t max_age_ns = config_.rerandomize_after * 1'000'000'000;
  if (store_ && max_age_ns != 0 && wall_clock_ns() - drawn_ns_ > max_age_ns) {
    // Another daemon that shares this cache may have drawn new addresses already.
    const int64_t drawn_ns = store_->index().drawn_ns();
    if (std::exchange(drawn_ns_, drawn_ns) != drawn_ns)
      memory_cache_.remove_fixed_images();
    else if (!store_->images_with_fixed_addresses().empty())
      rerandomize();
    else  // no process shows the window's addresses, and later images share more in the same one
      store_->index().set_drawn_ns(drawn_ns_ = wall_clock_ns());
  }
}

bool CacheManager::recover(const Error& error) {
  const CacheFault fault = cache::fault_of(error);
  if (fault == CacheFault::damaged_index) {
    log("{}; starting afresh", error.what());
    const std::string damaged = folder();
    const bool was_open = store_ != nullptr;
    close();
    if (was_open) cache::Store::discard_index(damaged);
    return was_open;
  }
  // The holder of a lock is usually another daemon, which lets go soon.
  if (fault == CacheFault::locked_index) {
    log("{}", error.what());
    return true;
  }
  if (!store_) return false;
  const bool is_intact = store_->intact();
  if (is_intact && fault == CacheFault::unusable_folder && !on_spare_) {
    free_bytes_wanted_ = store_->free_bytes() + room_to_retry;
    move_to_spare(error.what());
    close();
    return true;
  }
  log("{}", error.what());
  if (!is_intact) {
    close();  // opening it again makes what is missing, or moves to the spare folder
    return true;
  }
  if (fault == CacheFault::shortage) return memory_cache_.close_all_regions();
  return fault == CacheFault::missing_file;
}

LoadedEntryPtr CacheManager::keep_loaded(cache::Entry entry) {
  LoadedEntryPtr loaded = memory_cache_.add(std::move(entry));
  while (memory_cache_.overfull()) {
    const LoadedEntry& oldest = *memory_cache_.entries().back();
    if (oldest.use_unsaved && !index_is_locked()) store().index().save_use(oldest.entry);
    memory_cache_.drop_oldest();
  }
  return loaded;
}

LoadedEntryPtr CacheManager::find(const LaunchSettings& launch) {
  const std::string general = key_of(launch, cache::KeyScope::any_folder);
  if (LoadedEntryPtr loaded = memory_cache_.find(general)) return loaded;
  const std::string local = key_of(launch, cache::KeyScope::this_folder);
  if (LoadedEntryPtr loaded = memory_cache_.find(local)) return loaded;
  store();
  check();
  for (const std::string* key : {&general, &local})
    if (std::optional<cache::Entry> entry = store().find(*key))
      return keep_loaded(std::move(*entry));
  return nullptr;
}

LoadedEntryPtr CacheManager::publish(cache::Entry entry, const std::string& report,
                                     const std::string& work_folder) {
  memory_cache_.remove(store().publish(entry, report, work_folder));
  return keep_loaded(std::move(entry));
}

void CacheManager::load_recent(size_t count) {
  save_uses();
  const std::vector<cache::EntryHeading> headings = store().index().headings();
  for (size_t i = headings.size() - std::min(count, headings.size()); i < headings.size(); ++i)
    if (std::optional<cache::Entry> entry = store().index().entry(headings[i].id))
      if (!memory_cache_.find(entry->key())) keep_loaded(std::move(*entry));
}

void CacheManager::save_uses() {
  std::vector<LoadedEntry*> used;
  for (const LoadedEntryPtr& loaded : memory_cache_.entries())
    if (loaded->use_unsaved) used.push_back(loaded.get());
  if (used.empty() || index_is_locked()) return;
  for (LoadedEntry* loaded : used) loaded->use_unsaved = false;
  try {
    cache::Transaction transaction = store().index().transaction();
    for (const LoadedEntry* loaded : used) store().index().save_use(loaded->entry);
    transaction.commit();
  } catch (const cache::DamagedIndex&) {
    throw;
  } catch (const Error& error) {
    log("{}", error.what());  // a full disk is no reason to stop serving what is there
  }
}

bool CacheManager::try_to_save(const std::function<void(cache::Index&)>& write) {
  cache::Index* index = lasting_index();
  if (index == nullptr || index->is_locked()) return false;
  try {
    cache::Transaction transaction = index->transaction();
    write(*index);
    transaction.commit();
    return true;
  } catch (const cache::DamagedIndex&) {
    throw;
  } catch (const Error&) {
    return false;
  }
}

void CacheManager::evict(const std::vector<std::string>& ids) {
  memory_cache_.remove(ids);
  store().remove(ids);
  evictions_ += ids.size();
  backoff_.forget_evictions();
}

void CacheManager::enforce_budgets() {
  save_uses();
  std::set<std::string> pinned;
  try {
    pinned = read_pins(config_);
  } catch (const Error& error) {
    log("{}", error.what());
  }
  // The most recently used entry stays, or an image larger than the budget would be built for every
  // launch.
  std::unordered_set<std::string> in_use;
  for (const LoadedEntryPtr& loaded : memory_cache_.entries())
    if (loaded->in_full_check || in_use.empty()) in_use.insert(loaded->entry.id);
  // The spare folder usually lies in memory.
  const uint64_t budget =
      std::min(config_.disk_budget, on_spare_ ? config_.memory_budget : UINT64_MAX);
  const std::vector<std::string> evicted =
      store().trim(budget, [&](const cache::EntryHeading& heading) {
        return in_use.contains(heading.id) || (!heading.foreign && pinned.contains(heading.file));
      });
  memory_cache_.remove(evicted);
  evictions_ += evicted.size();
  for (const std::string& id : evicted) backoff_.note_eviction(id, Clock::now());
  if (!evicted.empty()) log("evicted {} entries to make room", evicted.size());
}

uint64_t CacheManager::rerandomize() {
  const std::vector<std::string> ids = store().images_with_fixed_addresses();
  ++generation_;
  evict(ids);
  store().forget_window();
  drawn_ns_ = store().index().drawn_ns();
  log("fixed addresses will be drawn again; dropped {} images", ids.size());
  return ids.size();
}

void CacheManager::shut_down() {
  try {
    if (store_ && store_->intact()) save_uses();
  } catch (const Error& error) {
    recover(error);
  }
  close();
  if (on_spare_) cache::remove_claimed_folder(spare_folder_);
}

}  // namespace omos::daemon
