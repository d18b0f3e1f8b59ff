// The forms in which the loader is started, reduced to one.
#pragma once

#include "bootstrap-loader/process.h"

namespace omos::bare {

struct LoaderArguments {
  const char* file = nullptr;    // the blueprint or executable
  const char* script = nullptr;  // what the caller named; not `file` in the form `#!omos NAME`
  const char* name = nullptr;    // argv[0], if the caller chose it
  const char* called = nullptr;  // otherwise: the path that led to the wrapper, perhaps a link
  // What execve was given, where that stays the program's AT_EXECFN and process name.
  const char* executed_path = nullptr;
  size_t first_argument = 0;  // the index of the program's argv[1] among the loader's arguments
  bool is_launcher = false;   // `file` is an ELF launcher, and `name` was its argv[0]
  bool traps = false;
};

// Exits after --help, --version or a mistake.
LoaderArguments read_command_line(const Process& process);

}  // namespace omos::bare
