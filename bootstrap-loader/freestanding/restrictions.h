// What restrains this thread, as its status in /proc tells. Asking by prctl could be fatal under a
// seccomp filter, whereas ld.so itself opens and reads files.
#pragma once

#include <cstdint>

namespace omos::bare {

struct Restrictions {
  // Without /proc, all are taken to apply.
  static Restrictions of_this_thread();

  bool is_known = false;
  bool is_traced = true;
  bool has_other_threads = true;
  bool has_no_new_privileges = true;
  uint64_t filters = 0;  // of seccomp; before Linux 5.9, only its mode
};

// Sums up what a daemon inherits from the process that starts it, and must share with a job: the
// user, the root folder, the PID namespace, the priority, and whether it is in a sandbox.
uint64_t surroundings(const Restrictions& restrictions);

}  // namespace omos::bare
