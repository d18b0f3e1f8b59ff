// Starts the daemon, leaving the caller no child, signal or descriptor.
#pragma once

#include "bootstrap-loader/time_budget.h"

namespace omos::bare {

// Whether orphans become this process's children, as the daemon would.
bool adopts_orphans();
// Runs `daemon`, and waits until a daemon listens or has failed to. If one listens, even after the
// time is up, the file `marker` is removed.
void start_daemon_as_orphan(const char* daemon, const char* const* environment, TimeBudget& budget,
                            const char* marker = "");

}  // namespace omos::bare
