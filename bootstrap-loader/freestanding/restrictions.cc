// Reads the lines NAME:<tab>NUMBER of /proc/thread-self/status.
#include "bootstrap-loader/freestanding/restrictions.h"

#include <sys/resource.h>

#include "bootstrap-loader/freestanding/lines.h"

namespace omos::bare {

Restrictions Restrictions::of_this_thread() {
  Restrictions found;
  found.is_known = for_each_line("/proc/thread-self/status", [&](Text line) {
    if (line.empty() || (line[0] != 'T' && line[0] != 'N' && line[0] != 'S')) return true;
    const Text name = take_piece(line, '\t');
    if (name == "TracerPid:") found.is_traced = line != "0";
    if (name == "Threads:") found.has_other_threads = line != "1";
    if (name == "NoNewPrivs:") found.has_no_new_privileges = line != "0";
    if (name == "Seccomp:" || name == "Seccomp_filters:") found.filters = number_in(line);
    return name != "Seccomp_filters:";
  });
  return found;
}

uint64_t surroundings(const Restrictions& restrictions) {
  struct Caller {
    using Calls [[maybe_unused]] = BareCalls;
  };
  const launch::RootIdentity root = root_identity(Caller());
  uint64_t sum = restrictions.has_no_new_privileges ? 1 : 0;
  const auto add = [&](auto... numbers) { ((sum = sum * 0x100000001b3 + numbers), ...); };
  add(sys(SYS_geteuid), root.mount, root.device, root.inode, status_of("/proc/self/ns/pid").st_ino,
      sys(SYS_getpriority, PRIO_PROCESS, 0), sys(SYS_sched_getscheduler, 0));
  return sum;
}

}  // namespace omos::bare
