// Looks after a job's daemon: starts it again once it has left for being idle or out of date, and
// keeps one that hangs from delaying every program. Files beside the socket carry that knowledge.
#pragma once

#include "bootstrap-loader/freestanding/time_budget.h"
#include "bootstrap-loader/job_settings.h"

namespace omos::bare {

// Unless `is_needed`, only one process in a minute tries, so that neither a burst of programs nor a
// daemon that cannot start slows the job down.
void start_job_daemon(const JobSettings& job, bool is_needed, TimeBudget& budget);

// For some seconds after a process has waited for the daemon in vain, others do not.
void note_silent_daemon(const char* socket);
bool is_daemon_silent(const char* socket);

}  // namespace omos::bare
