// Lets a program that runs without an image keep the job's variables right; see
// freestanding/job_exec.h. In an image, the identity pass has prepared that.
#pragma once

#include <link.h>

#include "bootstrap-loader/job_settings.h"

namespace omos::bare {

// Does nothing unless the job changes behaviour, or one of the modules can hide files. Where libc's
// execve cannot be diverted, such a program's children leave the job.
void guard_exec(const Process& process, const link_map* modules, bool may_write_code);

}  // namespace omos::bare
