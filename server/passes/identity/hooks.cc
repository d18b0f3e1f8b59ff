// The code in an image that runs at the entry of libc's hooked functions. It is freestanding, has
// no variables, and returns before the function itself starts, so that errno, cancellation and
// unwinding are libc's own. It may run in a signal handler, or after vfork.
#include <bit>

#include "bootstrap-loader/freestanding/job_exec.h"
#include "bootstrap-loader/freestanding/system.h"
#include "server/arch/hook_frame.h"
#include "server/passes/identity/hook_protocol.h"

extern "C" [[gnu::visibility("hidden")]] const omos::runtime::Links __ehdr_start;

namespace omos::runtime {

struct HookedCall : arch::HookFrame<Signature> {
  template <typename Pointer>
  Pointer pointer(int position) const {
    return std::bit_cast<Pointer>(arguments[position]);
  }
  const char* path() const { return pointer<const char*>(signature.path); }
  int option() const {
    return signature.option == no_argument ? 0 : static_cast<int>(arguments[signature.option]);
  }
  int folder() const {
    return signature.folder == no_argument ? AT_FDCWD
                                           : static_cast<int>(arguments[signature.folder]);
  }
};

namespace {

using namespace bare;
using Vector = const char* const*;

const char* identity() {
  return std::bit_cast<const char*>(address_of(&__ehdr_start) + __ehdr_start.identity);
}
const launch::RuntimeState& state() {
  return *std::bit_cast<const launch::RuntimeState*>(address_of(&__ehdr_start) +
                                                     __ehdr_start.state);
}

// Programs probe for system calls with such pointers, and expect EFAULT.
bool is_readable(const char* path) { return std::bit_cast<long>(path) >= 4096; }

bool names_own_executable(const HookedCall& call) {
  if (state().is_executed || !is_readable(call.path())) return false;
  const Text path = call.path();
  if (path != "exe" && !path.ends_with("/exe")) return false;
  if (path == "/proc/self/exe") return true;
  // For other spellings, compare the links. procfs numbers an inode afresh unless it is held.
  const File link(call.path(), O_PATH | O_NOFOLLOW, call.folder());
  if (!link) return false;
  const struct stat status = status_of(link.number());
  return S_ISLNK(status.st_mode) &&
         (same_file(status, status_of("/proc/self/exe", AT_SYMLINK_NOFOLLOW)) ||
          same_file(status, status_of("/proc/thread-self/exe", AT_SYMLINK_NOFOLLOW)));
}

// The link of a mapping follows its file as /proc/self/exe does: after a rename it has the new
// name, and after a deletion it ends in " (deleted)".
long read_link_of_mapping(char* buffer, size_t size) {
  if (__ehdr_start.page_of_executable == 0) return -ENOENT;
  const uint64_t page = address_of(&__ehdr_start) + __ehdr_start.page_of_executable;
  char path[64];
  append(append(append(append(path, "/proc/self/map_files/"), Digits(page, 16)), "-"),
         Digits(page + page_size, 16));
  return sys(SYS_readlink, path, buffer, size);
}

bool answer_read_link(HookedCall& call) {
  char* const buffer = call.pointer<char*>(call.signature.path + 1);
  const size_t size = call.arguments[call.signature.path + 2];
  const bool overflows = call.signature.option != no_argument &&
                         size > static_cast<size_t>(call.arguments[call.signature.option]);
  // Whatever would fail is left to libc.
  if (overflows || static_cast<int>(size) <= 0 || !names_own_executable(call) ||
      sys(SYS_readlinkat, call.folder(), call.path(), buffer, 1) < 0)
    return false;
  call.result = read_link_of_mapping(buffer, size);
  if (call.result > 0) return true;
  const Text target = before(identity(), size);
  std::memcpy(buffer, target.data(), target.size());
  call.result = static_cast<long>(target.size());
  return true;
}

void redirect_unless(HookedCall& call, int flags) {
  if ((call.option() & flags) == 0 && names_own_executable(call))
    call.arguments[call.signature.path] = std::bit_cast<long>(identity());
}

void guard_exec(const ExecCall& call) {
  const launch::JobCopy* job = state().job;
  if (job && (job->changes_behaviour || __ehdr_start.hides_files) && is_readable(call.path))
    exec_in_job(*job, call);
}

}  // namespace

extern "C" [[gnu::used]] bool answer_call(HookedCall& call) {
  const int path = call.signature.path;  // NOLINT(bugprone-signed-char-misuse): a small number
  switch (call.signature.action) {
    case HookAction::read_link:
      return answer_read_link(call);
    case HookAction::open:
      // A running executable cannot be written. The original is not running, and could be.
      redirect_unless(call, O_NOFOLLOW | O_WRONLY | O_RDWR | O_TRUNC);
      break;
    case HookAction::status:
      redirect_unless(call, AT_SYMLINK_NOFOLLOW);
      break;
    case HookAction::exec:
      redirect_unless(call, AT_SYMLINK_NOFOLLOW);
      guard_exec({call.folder(), call.path(), call.pointer<Vector>(path + 1),
                  call.pointer<Vector>(path + 2), call.option()});
      break;
    case HookAction::exec_descriptor:
      if (call.pointer<Vector>(2))
        guard_exec(
            {call.folder(), "", call.pointer<Vector>(1), call.pointer<Vector>(2), AT_EMPTY_PATH});
      break;
  }
  return false;
}

}  // namespace omos::runtime
