// Opens region files for serving. Launches map them unchecked, so the daemon must know that their
// content is right, and it gets them onto huge pages where it can.
#pragma once

#include <atomic>
#include <string>

#include "base/fd.h"
#include "base/inputs.h"
#include "cache/entry.h"

namespace omos::cache {

// A region's file is missing, unreadable or wrong, so the images that use it must be built again.
class DamagedRegion : public Error {
 public:
  explicit DamagedRegion(const std::string& message) : Error(Status::failed, message) {}
};

// The index records this text when a region has been hashed. While the file gives the same text, it
// need not be hashed again. It differs once the file has changed, and in each boot.
std::string seal_of(const FileStamp& stamp);

struct OpenRegion {
  Fd fd;            // the file, read-only, or a sealed copy in memory
  FileStamp stamp;  // of the file
  uint64_t memory_bytes = 0;
  uint64_t huge_bytes = 0;  // as the kernel mapped them in a trial

  // One fstat: whether the file is as it was when opened.
  bool intact() const;
};

// "" if the file has the region's size and digest, else what is wrong with it. Throws Error if this
// process lacks the descriptor or the memory to find out.
std::string region_damage(const std::string& path, const RegionName& region);

// A small file that nobody can change. It is no copy of a region, and so has no `memory_bytes`.
OpenRegion seal_in_memory(const char* name, std::string_view content);

// May be used from several threads.
class RegionOpener {
 public:
  // Hashes the file unless it matches `seal`; throws DamagedRegion if the file is at fault. A copy
  // in memory is made for huge pages only if `may_copy`, but always on a noexec file system.
  OpenRegion open(const std::string& path, const RegionName& region, const std::string& seal,
                  bool may_copy);
  // Where huge pages have come from: "file", "memory", "none" or "untried".
  const char* huge_page_source() const;

 private:
  enum class Works { untried, yes, no };

  uint64_t cache_in_huge_pages(int file, uint64_t size);

  std::atomic<Works> from_file_ = Works::untried;
  std::atomic<Works> from_memory_ = Works::untried;
};

}  // namespace omos::cache
