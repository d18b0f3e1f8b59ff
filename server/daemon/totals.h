// The counts of `omosctl stats` outlast the daemon. Each daemon counts in memory, from zero, and
// now and then adds what is new to the totals in the cache's index, which other daemons may share.
#pragma once

#include "server/daemon/cache_manager.h"

namespace omos::daemon {

// Each function takes all that this daemon has counted so far.
class Totals {
 public:
  explicit Totals(CacheManager& cache_manager) : cache_manager_(cache_manager) {}

  void save(const cache::Counters& own);
  // While the index cannot be read, they go on from what it last held.
  cache::Counters read(const cache::Counters& own);
  int64_t counted_since_ns() const { return counted_since_ns_; }  // as of the last read()
  // Throws if the cache cannot be written.
  void zero(const cache::Counters& own);

 private:
  cache::Counters unsaved(const cache::Counters& own) const;
  void load(cache::Index& index);

  CacheManager& cache_manager_;
  cache::Counters saved_;   // the part of this daemon's counts that the index has
  cache::Counters stored_;  // what the index last held
  int64_t counted_since_ns_ = wall_clock_ns();
};

}  // namespace omos::daemon
