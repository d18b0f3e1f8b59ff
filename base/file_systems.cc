// Tells file systems apart by statfs's magic numbers, and follows the mount table.
#include "base/file_systems.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

#include <fstream>
#include <mutex>
#include <random>

#include "base/files.h"

namespace omos {
namespace {

constexpr long bcachefs_magic = 0xca451a4e;
constexpr long jfs_magic = 0x3153464a;
constexpr long ntfs_magic = 0x7366746e;
constexpr long zfs_magic = 0x2fc12fc1;
constexpr unsigned statx_unique_mount_id = 0x4000;

}  // namespace

FileSystem file_system_of(int fd) {
  struct statfs system{};
  ::fstatfs(fd, &system);
  switch (system.f_type) {
    case BTRFS_SUPER_MAGIC:
    case ECRYPTFS_SUPER_MAGIC:
    case EROFS_SUPER_MAGIC_V1:
    case EXFAT_SUPER_MAGIC:
    case EXT4_SUPER_MAGIC:
    case F2FS_SUPER_MAGIC:
    case ISOFS_SUPER_MAGIC:
    case MSDOS_SUPER_MAGIC:
    case NILFS_SUPER_MAGIC:
    case SQUASHFS_MAGIC:
    case XFS_SUPER_MAGIC:
    case bcachefs_magic:
    case jfs_magic:
    case ntfs_magic:
    case zfs_magic:
      return FileSystem::disk;
    case OVERLAYFS_SUPER_MAGIC:
      return FileSystem::overlay;
    case HUGETLBFS_MAGIC:
    case RAMFS_MAGIC:
    case TMPFS_MAGIC:
      return FileSystem::memory;
    case FUSE_SUPER_MAGIC:
      return FileSystem::fuse;
    default:
      return FileSystem::network;
  }
}

bool may_be_shared_with_other_machines(const std::string& folder) {
  const Fd opened(::open(nearest_existing(folder).c_str(), O_PATH | O_CLOEXEC));
  const FileSystem kind = file_system_of(opened.get());
  return opened && (kind == FileSystem::fuse || kind == FileSystem::network);
}

bool is_on_noexec_mount(const std::string& path) {
  struct statvfs system{};
  return ::statvfs(path.c_str(), &system) == 0 && (system.f_flag & ST_NOEXEC) != 0;
}

// The kernel reports each change to the table once, as an exceptional condition on this file.
uint64_t mount_table_version() {
  static std::mutex mutex;
  static const Fd table(::open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC));
  static uint64_t version = uint64_t{std::random_device()()} << 31 | 1;
  const std::lock_guard lock(mutex);
  pollfd change{table.get(), POLLPRI, 0};
  if (!table || ::poll(&change, 1, 0) != 0) ++version;
  return version;
}

uint64_t mount_version_of(int fd) {
  struct statx status{};
  ::statx(fd, "", AT_EMPTY_PATH, statx_unique_mount_id, &status);
  if ((status.stx_mask & statx_unique_mount_id) == 0) return mount_table_version();
  return (std::hash<std::string>()(boot_id()) ^ status.stx_mnt_id) | uint64_t{1} << 63;
}

const std::string& boot_id() {
  static const std::string id = [] {
    std::string line;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> line;
    return line;
  }();
  return id;
}

}  // namespace omos
