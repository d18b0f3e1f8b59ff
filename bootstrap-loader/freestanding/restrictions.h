// What restrains this process, as /proc/self/status tells. Asking by prctl could be fatal under a
// seccomp filter, whereas ld.so itself opens and reads files.
#pragma once

#include <cstdint>

#include "proto/user_paths.h"

namespace omos::bare {

struct Restrictions {
  // Without /proc, all are taken to apply.
  static Restrictions of_this_process();

  bool is_known = false;
  bool is_traced = true;
  bool has_no_new_privileges = true;
  uint64_t filters = 0;  // of seccomp; before Linux 5.9, only its mode
};

// Sums up what a daemon inherits from the process that starts it, and must share with a job.
inline uint64_t surroundings(uid_t user, const launch::RootIdentity& root,
                             const Restrictions& restrictions) {
  uint64_t sum = restrictions.has_no_new_privileges ? 1 : 0;
  for (const uint64_t number : {uint64_t{user}, root.mount, root.device, root.inode})
    sum = sum * 0x100000001b3 + number;
  return sum;
}

}  // namespace omos::bare
