// Which root folder this process has, and the name of the default socket for it.
// The loader, libomos and the control client share this.
#pragma once

#include "bootstrap-loader/freestanding/system.h"
#include "proto/launch.h"

namespace omos::bare {

inline launch::RootIdentity root_identity() {
  struct statx root = {};
  if (sys(SYS_statx, AT_FDCWD, "/", 0, STATX_MNT_ID | STATX_INO, &root) == 0)
    return {root.stx_mnt_id, uint64_t{root.stx_dev_major} << 32 | root.stx_dev_minor, root.stx_ino};
  const struct stat status = status_of("/");  // statx is missing, or denied
  return {0, status.st_dev, status.st_ino};
}

struct SocketName {
  explicit SocketName(const launch::RootIdentity& root) {
    char* end = text;
    for (const uint64_t number : {root.mount, root.device, root.inode})
      end = append(append(end, end == text ? "" : "-"), Digits(number, 16));
    append(end, ".sock");
  }

  char text[56];
};

}  // namespace omos::bare
