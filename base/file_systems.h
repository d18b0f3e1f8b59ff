// What kind of file system a file lies on, and which mounting of it.
#pragma once

#include <cstdint>
#include <string>

namespace omos {

enum class FileSystem {
  disk,     // only this kernel changes its files
  overlay,  // likewise, but the pages belong to the file systems below
  memory,   // tmpfs and its kin, which never write a page back
  fuse,
  network,  // also any that is not known
};

FileSystem file_system_of(int fd);
// Whether another machine may change files in `folder`, or in the nearest folder above that exists.
bool may_be_shared_with_other_machines(const std::string& folder);
// Neither the kernel nor ld.so runs code from a file there.
bool is_on_noexec_mount(const std::string& path);

// Never 0. Changes whenever this mount namespace gains, loses or changes a mount, and in each
// process.
uint64_t mount_table_version();
// Never 0. Changes when the file's file system is mounted again. Before Linux 6.8, which numbers
// mounts uniquely, this is mount_table_version().
uint64_t mount_version_of(int fd);
// Differs in each boot of each machine.
const std::string& boot_id();

}  // namespace omos
