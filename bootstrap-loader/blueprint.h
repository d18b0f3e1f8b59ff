// Recognises, with no daemon, a blueprint that only speeds a program up.
#pragma once

#include "bootstrap-loader/process.h"

namespace omos::bare {

// What plain execve may run in a blueprint's place.
struct Original {
  const char* executable = nullptr;  // null unless it is certain that nothing would change
  const char* name = nullptr;        // its argv[0]
  // Otherwise, perhaps: a file on the way that could not be opened.
  const char* unreadable = nullptr;
  long error = 0;
};

Original find_original(const Process& process, const char* file);

}  // namespace omos::bare
