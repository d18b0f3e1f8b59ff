// The cache's SQLite tables: entries, the regions and derived files that they use, and when each
// was last used. They outlast the daemon, and tell eviction which files nothing needs any more.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cache/database.h"
#include "cache/entry.h"

namespace omos::cache {

struct EntryHeading {
  std::string id;
  std::string file;
  bool foreign = false;  // built by another version, or for another processor or kernel
  uint64_t bytes = 0;    // of its record
  EntryKind kind = EntryKind::image;
};

struct IndexTotals {
  uint64_t images = 0;
  uint64_t refusals = 0;
  uint64_t plugin_sets = 0;
  uint64_t bytes = 0;  // of the regions, each once, and of the entries' own records
};

// The numbers behind `omosctl stats`, by name.
using Counters = std::map<std::string, int64_t>;

class Index {
 public:
  // Throws DamagedIndex, also for another schema. Only entries of `platform` are ever returned.
  Index(const std::string& path, std::string platform);
  Transaction transaction() { return Transaction(database_); }
  bool is_locked() { return database_.is_locked(); }
  void check_integrity();

  std::string id_of(const std::string& key) const;
  // Nothing if it is absent or fails its checksum.
  std::optional<Entry> entry(const std::string& id);
  std::string report(const std::string& id);
  std::vector<EntryHeading> headings();                           // least recently used first
  std::vector<std::string> plugin_sets(const std::string& file);  // most recently used first
  IndexTotals totals();

  void insert(const Entry& entry, const std::string& report);
  void save_use(const Entry& entry);
  void save_stamps(const Entry& entry);
  // Returns the digests of the regions that it used.
  std::vector<std::string> remove(const std::string& id);

  // The seal_of() a region's file when its content was last known to be right.
  std::string seal(const std::string& digest);
  void set_seal(const RegionName& region, const std::string& seal);
  std::vector<RegionName> regions();
  std::vector<std::string> users_of(const std::string& digest);
  // Forgets the region unless an entry uses it, and says whether it did.
  bool release(const std::string& digest);
  std::vector<std::string> derived_files_in_use();  // sorted

  // When the random range of addresses for images was chosen; 0 in a new index.
  int64_t drawn_ns();
  void set_drawn_ns(int64_t time);
  void shrink();

  // Each daemon adds what it has counted, within a transaction.
  Counters counters();
  void add_to_counters(const Counters& changes);
  int64_t counted_since_ns();  // 0 if nothing has been counted yet
  void zero_counters();
  // How often a program has run without an image. Another `version` of its file starts at 0 again.
  // Only the latest few thousand programs are remembered.
  int64_t launch_count(const std::string& id, const std::string& version);
  void add_launches(const std::string& id, const std::string& version, int64_t count);

 private:
  bool has_counts();
  void prepare_counts();

  Database database_;
  std::string platform_;
};

}  // namespace omos::cache
