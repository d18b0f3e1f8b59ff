// Replaces a program that the kernel has executed by its image, or else lets ld.so load it after
// all.
#pragma once

#include "bootstrap-loader/audit/interpreter.h"

namespace omos::bare {

// Whether the loader has executed this program for a wrapper; see proto/job.h.
bool is_wrapper_launch(const Process& process);

[[noreturn]] void take_over(const Process& process, const Interpreter& interpreter);

}  // namespace omos::bare
