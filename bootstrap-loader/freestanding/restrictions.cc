// Reads the lines NAME:<tab>NUMBER of /proc/self/status.
#include "bootstrap-loader/freestanding/restrictions.h"

#include "bootstrap-loader/freestanding/system.h"

namespace omos::bare {

Restrictions Restrictions::of_this_process() {
  Restrictions found;
  const File status("/proc/self/status");
  char buffer[2048];
  // A line is cut to this size: that of the groups may be of any length.
  char line[32];
  size_t used = 0;
  const auto number_of = [&](Text name, auto& number) {
    const Text text(line, used);
    if (text.starts_with(name)) number = number_in(from(text, name.size()));
  };
  for (long size = 0; (size = sys(SYS_read, status.number(), buffer, sizeof buffer)) > 0;) {
    found.is_known = true;
    for (const char byte : Text(buffer, size)) {
      if (byte != '\n') {
        if (used < sizeof line) line[used++] = byte;
        continue;
      }
      number_of("TracerPid:\t", found.is_traced);
      number_of("NoNewPrivs:\t", found.has_no_new_privileges);
      number_of("Seccomp:\t", found.filters);
      number_of("Seccomp_filters:\t", found.filters);
      used = 0;
    }
  }
  return found;
}

}  // namespace omos::bare
