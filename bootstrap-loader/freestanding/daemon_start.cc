// Runs omosd through vfork, which costs a large caller no copy of its page tables.
#include "bootstrap-loader/freestanding/daemon_start.h"

#include <sys/resource.h>

#include <csignal>

#include "bootstrap-loader/freestanding/system.h"

namespace omos::bare {
namespace {

struct DaemonStart {
  const char* program;
  const char* const* environment;
  long output;
  long error;  // written by the child, which shares this memory
};

// Returns the mask before.
uint64_t set_signal_mask(uint64_t mask) {
  sys(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &mask, sizeof mask);
  return mask;
}

// Masks and ignored signals outlive execve.
void reset_signals() {
  const uint64_t default_action[4] = {};
  for (int number = 1; number < NSIG; ++number)
    sys(SYS_rt_sigaction, number, default_action, nullptr, sizeof(uint64_t));
  set_signal_mask(0);
}

// `open` takes the lowest free number, so /dev/null fills the standard ones that are closed.
void reset_descriptors(long output) {
  for (int number = STDERR_FILENO; number >= 0; --number) {
    if (output < 0 || number == STDIN_FILENO)
      sys(SYS_close, number);
    else if (sys(SYS_dup3, output, number, 0) < 0)
      sys(SYS_fcntl, number, F_SETFD, 0);  // it has that number already
  }
  for (int number = 0; number <= STDERR_FILENO; ++number)
    sys(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR);
  close_from(STDERR_FILENO + 1);
}

[[noreturn]] void exec_daemon(DaemonStart& start) {
  sys(SYS_setsid);
  reset_descriptors(start.output);
  reset_signals();
  size_t count = 0;
  while (start.environment && start.environment[count]) ++count;
  auto* const kept = static_cast<const char**>(__builtin_alloca((count + 1) * sizeof(char*)));
  const char** end = kept;
  for (size_t index = 0; index < count; ++index)
    if (!launch::affects_startup(start.environment[index])) *end++ = start.environment[index];
  *end = nullptr;
  const char* const arguments[] = {start.program, nullptr};
  start.error = sys(SYS_execve, start.program, arguments, kept);
  leave(1);
}

}  // namespace

void close_from(long first) {
  if (sys(SYS_close_range, first, ~0U, 0) == 0) return;
  rlimit limit = {};  // before Linux 5.9
  sys(SYS_prlimit64, 0, RLIMIT_NOFILE, nullptr, &limit);
  for (rlim_t number = first; number < limit.rlim_cur && number < 65536; ++number)
    sys(SYS_close, number);
}

long start_daemon(const char* program, const char* const* environment, long output) {
  DaemonStart start = {program, environment, output, 0};
  // None of the caller's signal handlers may run in the child, on the caller's memory.
  const uint64_t mask = set_signal_mask(~uint64_t{0});
  const long child = call_after_vfork(exec_daemon, start);
  set_signal_mask(mask);
  if (child < 0) return child;
  int status = 0;
  while (sys(SYS_wait4, child, &status, 0, nullptr) == -EINTR) continue;
  return start.error != 0 ? start.error : status;
}

}  // namespace omos::bare
