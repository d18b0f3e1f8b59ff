// Two ways to huge pages need no privilege: large folios in the file's page cache, which the kernel
// can reclaim, and a collapsed memfd, which holds memory. Only /proc/self/smaps shows if one
// worked.
#include "cache/regions.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <cstdlib>

#include "base/digest.h"
#include "base/file_systems.h"
#include "base/files.h"
#include "cache/faults.h"

namespace omos::cache {
namespace {

constexpr int madv_collapse = 25;  // Linux 6.1; glibc 2.36 has no name for it
constexpr int all_seals = F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

FileStamp stamp_of_descriptor(int fd) {
  struct stat status;
  if (::fstat(fd, &status) != 0) return {};
  const auto nanoseconds = [](timespec time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; };
  return {status.st_dev,
          status.st_ino,
          static_cast<uint64_t>(status.st_size),
          nanoseconds(status.st_mtim),
          nanoseconds(status.st_ctim),
          status.st_mode};
}

std::string read_or_empty(const std::string& path) {
  try {
    return read_file(path);
  } catch (const Error&) {
    return "";
  }
}

// The whole huge pages of a file, mapped as the loader maps them.
class TrialMapping {
 public:
  TrialMapping(int fd, uint64_t file_size, int sharing)
      : size_(align_down(file_size, huge_page_size)) {
    reserved_ =
        ::mmap(nullptr, size_ + huge_page_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (reserved_ == MAP_FAILED) return;
    const uint64_t aligned = align_up(reinterpret_cast<uint64_t>(reserved_), huge_page_size);
    start_ = ::mmap(reinterpret_cast<void*>(aligned), size_, PROT_READ, sharing | MAP_FIXED, fd, 0);
    advise(MADV_HUGEPAGE);
  }
  TrialMapping(const TrialMapping&) = delete;
  TrialMapping& operator=(const TrialMapping&) = delete;
  ~TrialMapping() {
    if (reserved_ != MAP_FAILED) ::munmap(reserved_, size_ + huge_page_size);
  }

  void advise(int advice) const {
    if (start_ != MAP_FAILED) ::madvise(start_, size_, advice);
  }

  // Populating, unlike touching, cannot raise SIGBUS if the file is cut short meanwhile.
  uint64_t huge_bytes() const {
    advise(MADV_POPULATE_READ);
    const std::string maps = read_or_empty("/proc/self/smaps");
    const size_t mine = maps.find(fmt::format("\n{:08x}-", reinterpret_cast<uint64_t>(start_)));
    uint64_t kibibytes = 0;
    for (const std::string_view field : {"\nShmemPmdMapped:", "\nFilePmdMapped:"})
      if (const size_t at = maps.find(field, mine); at != std::string::npos)
        kibibytes += std::strtoull(&maps[at + field.size()], nullptr, 10);
    return kibibytes * 1024;
  }

 private:
  uint64_t size_;
  void* reserved_ = MAP_FAILED;
  void* start_ = MAP_FAILED;
};

bool mostly_huge(uint64_t huge_bytes, uint64_t size) {
  return huge_bytes * 20 >= align_down(size, huge_page_size) * 19;
}

bool forbids_execution(int file) {
  struct statvfs system{};
  return ::fstatvfs(file, &system) == 0 && (system.f_flag & ST_NOEXEC) != 0;
}

Fd open_region_file(const std::string& path) try {
  return open_file(path, O_RDONLY | O_NONBLOCK);
} catch (const Error& error) {
  if (is_shortage(error.number())) throw;
  throw DamagedRegion(error.what());
}

// No descriptor if memory or the kernel's support is lacking.
OpenRegion copy_to_memory(int file, const RegionName& region) {
  OpenRegion copy{
      Fd(::memfd_create(("omos-" + region.digest).c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING))};
  for (off_t offset = 0; static_cast<uint64_t>(offset) < region.size;)
    if (::sendfile(copy.fd.get(), file, &offset, region.size - offset) <= 0) return {};
  if (region.huge && region.size >= huge_page_size) {
    const TrialMapping mapping(copy.fd.get(), region.size, MAP_SHARED);
    mapping.advise(madv_collapse);
    copy.huge_bytes = mapping.huge_bytes();
  }
  if (::fcntl(copy.fd.get(), F_ADD_SEALS, all_seals) != 0) return {};
  copy.memory_bytes = std::max(align_up(region.size, page_size), page_size);
  return copy;
}

}  // namespace

std::string seal_of(const FileStamp& stamp) {
  return fmt::format("{} {} {} {} {} {}", stamp.device, stamp.inode, stamp.size, stamp.modified_ns,
                     stamp.changed_ns, boot_id());
}

OpenRegion seal_in_memory(const char* name, std::string_view content) {
  OpenRegion file{Fd(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING))};
  if (!file.fd) fail_errno("cannot make a file in memory");
  write_all(file.fd.get(), content, "a file in memory");
  if (::fcntl(file.fd.get(), F_ADD_SEALS, all_seals) != 0)
    fail_errno("cannot seal a file in memory");
  file.stamp = stamp_of_descriptor(file.fd.get());
  return file;
}

bool OpenRegion::intact() const {
  return memory_bytes != 0 || stamp_of_descriptor(fd.get()) == stamp;
}

std::string region_damage(const std::string& path, const RegionName& region) {
  const FileStamp stamp = stamp_of(path);
  if (!S_ISREG(stamp.mode)) return "missing";
  if (stamp.size != region.size)
    return fmt::format("{} bytes instead of {}", stamp.size, region.size);
  try {
    return digest_of_file(path) == region.digest ? "" : "its content has changed";
  } catch (const Error& error) {
    if (is_shortage(error.number())) throw;
    return error.what();
  }
}

// Pages that an ordinary read brought in are small, and stay so until they are dropped.
uint64_t RegionOpener::cache_in_huge_pages(int file, uint64_t size) {
  if (from_file_ == Works::no) return 0;
  uint64_t huge_bytes = TrialMapping(file, size, MAP_PRIVATE).huge_bytes();
  if (!mostly_huge(huge_bytes, size)) {
    ::fdatasync(file);
    ::posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    huge_bytes = TrialMapping(file, size, MAP_PRIVATE).huge_bytes();
  }
  if (huge_bytes != 0)
    from_file_ = Works::yes;
  else if (from_file_ == Works::untried)
    from_file_ = Works::no;
  return huge_bytes;
}

OpenRegion RegionOpener::open(const std::string& path, const RegionName& region,
                              const std::string& seal, bool may_copy) {
  OpenRegion file{open_region_file(path)};
  file.stamp = stamp_of_descriptor(file.fd.get());
  const bool must_copy = forbids_execution(file.fd.get());
  const bool wants_huge = region.huge && region.size >= huge_page_size;
  if (wants_huge && !must_copy) file.huge_bytes = cache_in_huge_pages(file.fd.get(), region.size);

  if (seal != seal_of(file.stamp) || file.stamp.size != region.size)
    if (const std::string damage = region_damage(path, region); !damage.empty())
      throw DamagedRegion(fmt::format("{}: {}", path, damage));

  OpenRegion copy;
  if (must_copy || (wants_huge && may_copy && from_memory_ != Works::no &&
                    !mostly_huge(file.huge_bytes, region.size))) {
    copy = copy_to_memory(file.fd.get(), region);
    copy.stamp = file.stamp;
    if (must_copy && !copy.fd) fail_errno("cannot copy {} from a noexec file system", path);
    if (copy.huge_bytes != 0)
      from_memory_ = Works::yes;
    else if (wants_huge && from_memory_ == Works::untried)
      from_memory_ = Works::no;
  }
  if (stamp_of(path) != file.stamp)
    throw DamagedRegion(fmt::format("{}: changed while it was checked", path));
  return must_copy || copy.huge_bytes > file.huge_bytes ? std::move(copy) : std::move(file);
}

const char* RegionOpener::huge_page_source() const {
  if (from_file_ == Works::yes) return "file";
  if (from_memory_ == Works::yes) return "memory";
  return from_file_ == Works::untried && from_memory_ == Works::untried ? "untried" : "none";
}

}  // namespace omos::cache
