// Reads a file of /proc line by line. It uses only calls that ld.so cannot do without, so a seccomp
// filter that allows dlopen allows this.
#pragma once

#include "bootstrap-loader/freestanding/system.h"

namespace omos::bare {

// Goes on while `visit` returns true. A line of over 2 KiB comes in pieces, or without its start.
// False if nothing could be read.
template <typename Visit>
bool for_each_line(const char* path, Visit visit) {
  const File file(path);
  char buffer[2048];
  bool has_read = false;
  for (size_t kept = 0;; has_read = true) {
    const long size = sys(SYS_read, file.number(), buffer + kept, sizeof buffer - kept);
    if (size <= 0) return has_read;
    Text rest(buffer, kept + size);
    const Text unfinished = from(rest, rest.rfind('\n') + 1);
    for (rest.remove_suffix(unfinished.size()); !rest.empty();)
      if (!visit(take_piece(rest, '\n'))) return true;
    kept = unfinished.size() % sizeof buffer;
    std::memmove(buffer, unfinished.data(), kept);
  }
}

}  // namespace omos::bare
