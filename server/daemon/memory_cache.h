// The entries that are in memory, with their regions open and their replies composed, so that a hit
// needs neither the index nor a path of the cache. The least recently used make room.
#pragma once

#include <list>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "cache/regions.h"
#include "server/daemon/image_query.h"

namespace omos::daemon {

using RegionPtr = std::shared_ptr<const cache::OpenRegion>;

struct LoadedEntry {
  cache::Entry entry;
  std::string added_fixups;        // behind those of the manifest
  std::vector<RegionPtr> regions;  // all or none
  RegionPtr input_list;            // proto/input_list.h; made when the image is first served
  size_t bytes = 0;                // held in memory, roughly

  Clock::time_point confirmed;  // when the last check that found it fresh began
  std::string changed_input;    // set once it is known to be stale
  // What a launching process cannot check by stamps, and so the daemon must.
  std::vector<cache::Dependency> inputs_to_read;
  bool depends_on_mounts = false;
  uint64_t mount_table = 0;             // its version when all was last found fresh
  uint64_t mount_table_of_options = 0;  // and when no input was found remounted

  bool in_full_check = false;
  std::vector<ImageQueryPtr> awaiting_full_check;

  bool use_unsaved = false;  // the index lacks its latest hit
  bool watched = false;      // by the Watcher
  bool was_launched = false;
  bool has_shown_warnings = false;

  void note_use(int64_t now_ns) {
    entry.used_ns = now_ns;
    use_unsaved = true;
  }
  bool regions_ready() const;
  void close_regions();
  // Whether the loader may answer the image with another request, for a program or a variant.
  bool has_alternatives() const;
  // The image holds the device and inode of each library. For a library that now has the same
  // content in another inode, the reply gets fixups that correct them. False if those do not fit in
  // a reply.
  bool compose_reply();
  // Some inputs must be hashed at each launch (FileTraits::hides_writes). Empty, unless that would
  // take longer than the image saves.
  std::string why_too_costly() const;
};

using LoadedEntryPtr = std::shared_ptr<LoadedEntry>;

class MemoryCache {
 public:
  MemoryCache();

  LoadedEntryPtr find(const std::string& key);  // counts as a use
  LoadedEntryPtr add(cache::Entry entry);
  void remove(const std::vector<std::string>& ids);
  void remove_fixed_images();
  void clear();
  const std::list<LoadedEntryPtr>& entries() const { return entries_; }  // most recent first

  // Images share open regions.
  RegionPtr open_region(const std::string& digest) const;
  RegionPtr share(const std::string& digest, cache::OpenRegion region);
  void open_input_list(LoadedEntry& loaded);  // which is shared, and counted, like a region
  uint64_t memory_bytes() const { return memory_bytes_; }

  // Closes the regions of the least recently used entries, but not those of `spared`, until the
  // descriptors and the copies in memory are within their limits.
  void close_regions(uint64_t memory_budget, const LoadedEntry* spared);
  bool close_all_regions();  // whether that freed a descriptor
  // Whether the entries themselves take too much memory.
  bool overfull() const;
  void drop_oldest();

 private:
  void erase(std::list<LoadedEntryPtr>::iterator place);

  size_t max_open_regions_;
  size_t open_regions_ = 0;
  uint64_t memory_bytes_ = 0;
  size_t record_bytes_ = 0;
  std::unordered_map<std::string, std::weak_ptr<const cache::OpenRegion>> regions_;
  std::list<LoadedEntryPtr> entries_;
  std::unordered_map<std::string, std::list<LoadedEntryPtr>::iterator> by_key_;
};

}  // namespace omos::daemon
