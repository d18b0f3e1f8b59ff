// Starts the daemon through two helpers: the first leaves at once, so that the second is an orphan.
// The second waits for omosd, which exits when a daemon listens, and so closes a pipe.
#include "bootstrap-loader/daemon_start.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

#include "bootstrap-loader/names.h"
#include "bootstrap-loader/request.h"

namespace omos::bare {
namespace {

constexpr int pipe_number = 3;

// Keeps only the pipe, and puts /dev/null on the standard descriptors.
void drop_descriptors(int pipe) {
  if (pipe != pipe_number) sys(SYS_dup3, pipe, pipe_number, O_CLOEXEC);
  for (int number = 0; number < pipe_number; ++number) sys(SYS_close, number);
  if (sys(SYS_close_range, pipe_number + 1, ~0U, 0) != 0) {
    rlimit limit = {};
    sys(SYS_prlimit64, 0, RLIMIT_NOFILE, nullptr, &limit);
    for (rlim_t number = pipe_number + 1; number < limit.rlim_cur && number < 65536; ++number)
      sys(SYS_close, number);
  }
  for (int number = 0; number < pipe_number; ++number) sys(SYS_open, "/dev/null", O_RDWR);
}

// Masks and ignored signals outlive execve.
void reset_signals() {
  const uint64_t default_action[4] = {};
  for (int number = 1; number < NSIG; ++number)
    sys(SYS_rt_sigaction, number, default_action, nullptr, sizeof(uint64_t));
  const uint64_t none = 0;
  sys(SYS_rt_sigprocmask, SIG_SETMASK, &none, nullptr, sizeof none);
}

// The daemon serves later launches too, so it must not run under this one's settings for ld.so.
[[noreturn]] void exec_daemon(const Process& process, const char* daemon) {
  const char** kept = process.environment;
  for (const char** entry = process.environment; *entry; ++entry)
    if (!is_keyed(*entry) && !Text(*entry).starts_with("LD_")) *kept++ = *entry;
  *kept = nullptr;
  const char* const arguments[] = {daemon, nullptr};
  sys(SYS_execve, daemon, arguments, process.environment);
  leave(1);
}

[[noreturn]] void detach(const Process& process, const char* daemon, int pipe) {
  sys(SYS_setsid);
  drop_descriptors(pipe);
  reset_signals();
  if (sys(SYS_fork) != 0) leave(0);
  const long child = sys(SYS_fork);
  if (child == 0) exec_daemon(process, daemon);
  if (child > 0) sys(SYS_wait4, child, nullptr, 0, nullptr);
  leave(0);
}

}  // namespace

bool adopts_orphans() {
  int is_subreaper = 0;
  sys(SYS_prctl, PR_GET_CHILD_SUBREAPER, &is_subreaper);
  return is_subreaper != 0 || sys(SYS_getpid) == 1;
}

void start_daemon(const Process& process, Patience& patience) {
  const char* daemon = beside_loader(process, "omosd");
  int pipe[2] = {};
  if (sys(SYS_pipe2, pipe, O_CLOEXEC) != 0) return;
  // With no exit signal among the flags, this child's end raises no SIGCHLD.
  const long helper = sys(SYS_clone, 0, nullptr);
  if (helper == 0) detach(process, daemon, pipe[1]);
  sys(SYS_close, pipe[1]);
  if (helper > 0) {
    sys(SYS_wait4, helper, nullptr, __WALL, nullptr);
    patience.wait_for(pipe[0]);
  }
  sys(SYS_close, pipe[0]);
}

}  // namespace omos::bare
