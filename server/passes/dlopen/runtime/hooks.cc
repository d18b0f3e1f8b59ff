// The entry of the code that the dlopen pass puts into an image. ld.so still does all of dlopen: it
// searches, opens, maps, links and runs constructors. The hooks look on, and spare it work.
#include <dlfcn.h>
#include <sys/prctl.h>

#include <ctime>

#include "bootstrap-loader/freestanding/restrictions.h"
#include "server/arch/hook_frame.h"
#include "server/passes/dlopen/runtime/binding.h"
#include "server/passes/dlopen/runtime/daemon_calls.h"
#include "server/passes/dlopen/runtime/mapping.h"
#include "server/passes/dlopen/runtime/views.h"

namespace omos::dlopen_hooks {
namespace {

using Frame = arch::HookFrame<Hook>;

void note_start() {
  timespec now = {};
  sys(SYS_clock_gettime, CLOCK_REALTIME, &now);
  variables().started_ns = nanoseconds(now);
  if (variables().environment) keep_daemon_variables();
  variables().has_no_new_privileges = sys(SYS_prctl, PR_GET_NO_NEW_PRIVS) != 0;
  if (sys(SYS_prctl, PR_GET_SECCOMP) != 0)
    variables().filters = Restrictions::of_this_thread().filters;
}

long make_system_call(long number, const long (&argument)[6]) {
  const auto word = [&](size_t index) { return static_cast<uint64_t>(argument[index]); };
  const auto integer = [&](size_t index) { return static_cast<int>(argument[index]); };
  if (number == SYS_mmap)
    return map({word(0), word(1), integer(2), integer(3), integer(4), word(5)});
  if (number == SYS_munmap) return unmap(argument[0], argument[1]);
  if (number == SYS_openat && integer(0) == AT_FDCWD && integer(2) == (O_RDONLY | O_CLOEXEC))
    return open_library(at<const char>(argument[1]));
  const long result = sys(number, argument[0], argument[1], argument[2], argument[3]);
  const bool is_of_descriptor =
      number == SYS_fstat || (number == SYS_newfstatat && *at<const char>(argument[1]) == 0);
  if (result == 0 && is_of_descriptor)
    note_status(integer(0), *at<struct stat>(argument[number == SYS_fstat ? 1 : 2]));
  return result;
}

}  // namespace

extern "C" [[gnu::used]] bool answer_call(Frame& call) {
  switch (call.signature) {
    case Hook::start:
      note_start();
      break;
    case Hook::system_call:
      call.result = make_system_call(call.result, call.arguments);
      return true;
    case Hook::relocation:
      before_relocation(*at<link_map>(call.arguments[0]),
                        at<const ScopeList* const>(call.arguments[1]),
                        (call.arguments[2] & RTLD_LAZY) != 0);
      break;
  }
  return false;
}

}  // namespace omos::dlopen_hooks
