// Reads the lines NAME:<tab>NUMBER of /proc/thread-self/status.
#include "bootstrap-loader/freestanding/restrictions.h"

#include <sys/resource.h>

#include "bootstrap-loader/freestanding/system.h"

namespace omos::bare {

// It uses `read`, which ld.so cannot do without, so that a filter which allows dlopen allows this.
Restrictions Restrictions::of_this_thread() {
  Restrictions found;
  const File status("/proc/thread-self/status");
  char buffer[2048];
  for (size_t kept = 0;;) {
    const long size = sys(SYS_read, status.number(), buffer + kept, sizeof buffer - kept);
    if (size <= 0) return found;
    found.is_known = true;
    const bool is_last = kept + size != sizeof buffer;
    Text rest(buffer, kept + size);
    // The line of groups may be of any length. What is left of it starts with no name.
    const Text unfinished = from(rest, rest.rfind('\n') + 1);
    rest.remove_suffix(unfinished.size());
    while (!rest.empty()) {
      Text line = take_piece(rest, '\n');
      if (line.empty() || (line[0] != 'T' && line[0] != 'N' && line[0] != 'S')) continue;
      const Text name = take_piece(line, '\t');
      if (name == "TracerPid:") found.is_traced = line != "0";
      if (name == "NoNewPrivs:") found.has_no_new_privileges = line != "0";
      if (name == "Seccomp:" || name == "Seccomp_filters:") found.filters = number_in(line);
    }
    if (is_last) return found;
    kept = unfinished.size() % sizeof buffer;
    std::memmove(buffer, unfinished.data(), kept);
  }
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
