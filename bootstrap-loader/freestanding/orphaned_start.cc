// The program that the loader goes on to run must find no child and no pending SIGCHLD, and the
// loader cannot wait long. So it starts the daemon through two helpers. The first exits at once,
// which makes the second an orphan. The second runs omosd and then exits, which closes a pipe.
#include "bootstrap-loader/freestanding/orphaned_start.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include "bootstrap-loader/freestanding/daemon_start.h"

namespace omos::bare {
namespace {

bool is_adopted_by(long reaper, long first_helper) {
  long parent = 0;
  while ((parent = sys(SYS_getppid)) == first_helper) sys(SYS_sched_yield);
  return parent == reaper || parent == 1;
}

[[noreturn]] void run_helpers(const OrphanStart& start, int pipe) {
  const long first_helper = sys(SYS_setsid);
  // Only the pipe stays open, or whoever reads the program's output would wait for the helper too.
  if (pipe != 0) sys(SYS_dup3, pipe, 0, 0);
  close_from(1);
  if (sys(SYS_fork) == 0 && ((start.reaper != 0 && !is_adopted_by(start.reaper, first_helper)) ||
                             start_daemon(start.daemon, start.environment) == 0))
    sys(SYS_unlink, start.marker);
  leave(0);
}

}  // namespace

bool adopts_orphans() {
  int is_subreaper = 0;
  sys(SYS_prctl, PR_GET_CHILD_SUBREAPER, &is_subreaper);
  return is_subreaper != 0 || sys(SYS_getpid) == 1;
}

void start_daemon_as_orphan(const OrphanStart& start, TimeBudget& budget) {
  int pipe[2] = {};
  if (sys(SYS_pipe2, pipe, O_CLOEXEC) != 0) return;
  // With no exit signal among the flags, this child's end raises no SIGCHLD.
  const long helper = sys(SYS_clone, 0, nullptr);
  if (helper == 0) run_helpers(start, pipe[1]);
  sys(SYS_close, pipe[1]);
  if (helper > 0) {
    sys(SYS_wait4, helper, nullptr, __WALL, nullptr);
    budget.wait_for(pipe[0]);
  }
  sys(SYS_close, pipe[0]);
}

}  // namespace omos::bare
