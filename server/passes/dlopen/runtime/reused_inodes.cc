// The image's files were there at the start, so a file that was born later is none of them.
#include "server/passes/dlopen/runtime/reused_inodes.h"

namespace omos::dlopen_hooks {
namespace {

int64_t birth_ns(long descriptor, const struct stat& status) {
  struct statx more = {};
  if (sandbox_of(Restrictions::of_this_thread()) != Sandbox::filtered)
    sys(SYS_statx, descriptor, "", AT_EMPTY_PATH, STATX_BTIME, &more);
  if ((more.stx_mask & STATX_BTIME) == 0) return nanoseconds(status.st_mtim);
  return nanoseconds({more.stx_btime.tv_sec, more.stx_btime.tv_nsec});
}

}  // namespace

void release_reused_inode(long descriptor, const struct stat& status) {
  const int64_t started_ns = variables().started_ns;
  if (started_ns == 0 || nanoseconds(status.st_ctim) <= started_ns) return;
  for (const uint64_t address : tables().identities.in(&tables())) {
    auto* const identity = at<uint64_t>(address + slide());
    if (identity[0] == status.st_dev && identity[1] == status.st_ino &&
        birth_ns(descriptor, status) > started_ns)
      identity[0] = identity[1] = 0;
  }
}

}  // namespace omos::dlopen_hooks
