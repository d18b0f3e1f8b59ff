// Runs the original program by plain execve.
#pragma once

#include "bootstrap-loader/blueprint.h"
#include "bootstrap-loader/command_line.h"

namespace omos::bare {

// With `follows_job`, a program in a job gets the shim, so that its children stay in the job.
[[noreturn]] void fall_back(const Process& process, const LoaderArguments& invocation,
                            const Original& original, bool follows_job);

}  // namespace omos::bare
