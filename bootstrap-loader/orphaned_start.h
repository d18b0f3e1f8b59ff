// Starts the daemon, leaving the caller no child, signal or descriptor.
#pragma once

#include "bootstrap-loader/process.h"
#include "bootstrap-loader/time_budget.h"

namespace omos::bare {

// Whether orphans become this process's children, as the daemon would.
bool adopts_orphans();
// Runs the omosd beside the loader, and waits until a daemon listens or has failed to.
void start_daemon_as_orphan(const Process& process, TimeBudget& budget);

}  // namespace omos::bare
