// Starts the daemon, leaving the caller no child, signal or descriptor.
#pragma once

#include "bootstrap-loader/freestanding/time_budget.h"

namespace omos::bare {

// Whether orphans become this process's children, as the daemon would.
bool adopts_orphans();
struct OrphanStart {
  const char* daemon;
  const char* const* environment;
  // A file to remove unless the start fails, even after the time is up.
  const char* marker = "";
  long reaper = 0;  // if not 0: no daemon starts unless this process, or process 1, would adopt it
};

// Waits until a daemon listens, or has failed to.
void start_daemon_as_orphan(const OrphanStart& start, TimeBudget& budget);

}  // namespace omos::bare
