// A cache folder: index.sqlite, regions/ named by content, the builds' state/, and work/ for those
// that run. Several daemons may share one. Region files are never written again, only unlinked, so
// nothing here disturbs a process that has one mapped.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"
#include "cache/derived.h"
#include "cache/index.h"
#include "cache/location.h"

namespace omos::cache {

// One build's output. A lock tells it from the leavings of a daemon that was killed.
class WorkFolder {
 public:
  explicit WorkFolder(const std::string& parent);
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;
  ~WorkFolder() { remove_tree(path_); }
  const std::string& path() const { return path_; }

 private:
  std::string path_;
  Fd lock_;
};

class Store {
 public:
  using Keep = std::function<bool(const EntryHeading&)>;

  // Makes what is missing, and starts afresh if the index is damaged or of another version.
  // folder() is what claim_folder makes of `wanted`.
  Store(const std::string& wanted, const std::string& platform);
  static void discard_index(const std::string& folder);

  // Whether the folder can be written and still holds the index that is open.
  bool intact() const;
  Index& index() { return *index_; }
  const std::string& folder() const { return folder_; }
  std::string state_folder() const { return folder_ + "/state"; }
  DerivedFiles derived() const { return DerivedFiles(DerivedFiles::folder_in(state_folder())); }
  std::string region_path(const std::string& digest) const {
    return folder_ + "/regions/" + digest;
  }
  std::shared_ptr<WorkFolder> new_work_folder() const;

  std::optional<Entry> find(const std::string& key) { return index_->entry(index_->id_of(key)); }
  // Takes the regions from `work_folder`, where they are named by digest, and sets the entry's id.
  // Returns the ids of the entries that this one supersedes.
  std::vector<std::string> publish(Entry& entry, const std::string& report,
                                   const std::string& work_folder);
  void remove(const std::vector<std::string>& ids);

  uint64_t bytes();
  uint64_t free_bytes() const;
  // Evicts, least recently used first, until the cache fits the budget and leaves its file system
  // some room. Returns the ids.
  std::vector<std::string> trim(uint64_t budget, const Keep& keep);
  // Deletes regions that no entry uses, and abandoned work folders.
  void sweep();
  // Deletes the oldest of the derived files that no entry uses.
  void trim_derived(uint64_t budget);
  std::vector<std::string> images_with_fixed_addresses();  // their ids
  void forget_window();  // so that the next build draws new addresses

 private:
  // Deletes those that no entry uses, and returns their size.
  uint64_t release(const std::vector<std::string>& digests);
  void sweep_work_folders() const;

  std::string folder_;
  std::unique_ptr<Index> index_;
  FileStamp index_stamp_;
};

}  // namespace omos::cache
