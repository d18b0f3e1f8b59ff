// Runs the original program by execve.
#pragma once

#include "bootstrap-loader/blueprint.h"
#include "bootstrap-loader/command_line.h"

namespace omos::bare {

// The two variables, if given, are added at the end of its environment.
[[noreturn]] void exec_original(const Process& process, const LoaderArguments& invocation,
                                const Original& original, const char* variable = nullptr,
                                const char* last_variable = nullptr);

}  // namespace omos::bare
