// Reads and adds to the index's counters.
#include "server/daemon/totals.h"

#include <algorithm>

namespace omos::daemon {

cache::Counters Totals::unsaved(const cache::Counters& own) const {
  cache::Counters changes = own;
  for (const auto& [name, value] : saved_) changes[name] -= value;
  std::erase_if(changes, [](const auto& change) { return change.second == 0; });
  return changes;
}

void Totals::load(cache::Index& index) {
  stored_ = index.counters();
  if (const int64_t since_ns = index.counted_since_ns()) counted_since_ns_ = since_ns;
}

void Totals::save(const cache::Counters& own) {
  const cache::Counters changes = unsaved(own);
  const auto write = [&](cache::Index& index) { index.add_to_counters(changes); };
  if (changes.empty() || !cache_manager_.try_to_save(write)) return;
  saved_ = own;
  load(*cache_manager_.lasting_index());
}

cache::Counters Totals::read(const cache::Counters& own) {
  if (cache::Index* index = cache_manager_.lasting_index()) load(*index);
  cache::Counters totals = stored_;
  for (const auto& [name, change] : unsaved(own)) totals[name] += change;
  // A hit that came before zero() may have been taken back after it.
  for (auto& [name, total] : totals) total = std::max<int64_t>(total, 0);
  return totals;
}

void Totals::zero(const cache::Counters& own) {
  cache::Index& index = cache_manager_.store().index();
  if (&index != cache_manager_.lasting_index())
    throw Error(Status::failed, "cannot clear the counts: " + cache_manager_.problem());
  cache::Transaction transaction = index.transaction();
  index.zero_counters();
  transaction.commit();
  saved_ = own;
  load(index);
}

}  // namespace omos::daemon
