// For omosctl profile: logs the libraries that a natively running program loads after its start.
#pragma once

#include <link.h>

#include "bootstrap-loader/job_settings.h"

namespace omos::bare {

// Does nothing outside a profile. `modules` are ld.so's link maps. Each record is a number for the
// call of dlopen, the program's path and a NUL, and the library's path and a NUL. That of a start
// has only the program.
void log_plugins(const Process& process, const link_map* modules);

}  // namespace omos::bare
