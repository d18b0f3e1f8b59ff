// Judges each fault and system call by who made it, and by what it touches.
#include "server/capture/resolver_watch.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include "server/image/refusal.h"

namespace omos {
namespace {

[[noreturn]] void refuse_crash() {
  refuse(Reason::load_failed, "the program crashes while it is loaded");
}

}  // namespace

// The second initial stack's vectors share a page with its frames. One watched run is enough, since
// both take the same course up to the first access.
void ResolverWatch::guard_arguments() {
  if (initial_stack_.variant() == 0)
    tracee_.protect(syscall_site_, initial_stack_.arguments(), PROT_NONE);
}

void ResolverWatch::serve_fault() {
  const Address address = tracee_.fault_address();
  if (initial_stack_.arguments().contains(address)) return serve_argument_access(address);
  if (initial_stack_.vdso().contains(address)) return serve_vdso_call();
  if (!tracee_.is_at_timer_read()) refuse_crash();
  if (!is_in_interpreter()) refuse_resolver("reads the time stamp counter");
  tracee_.answer_timer_read();
}

// ld.so itself takes the canary and the address of argv[0]; the difference of two captures follows
// those. An access that is allowed runs as one step, with the guard lifted.
void ResolverWatch::serve_argument_access(Address address) {
  if (const auto value = initial_stack_.value_of_one_process(address)) {
    if (!is_in_interpreter()) refuse_resolver("reads " + *value);
    has_unusual_read_ |= address != initial_stack_.stack_pointer() + 8 &&
                         !initial_stack_.random_bytes().contains(address);
  }
  tracee_.protect(syscall_site_, initial_stack_.arguments(), PROT_READ | PROT_WRITE);
  if (tracee_.step() == SIGSEGV) refuse_crash();
  guard_arguments();
}

// Since glibc 2.41, libc's early set-up asks the vDSO how large getrandom's state is, by the call
// getrandom(NULL, 0, 0, &answer, ~0). The answer depends only on the kernel.
void ResolverWatch::serve_vdso_call() {
  const arch::Registers& now = tracee_.registers();
  if (now.argument(0) != 0 || now.argument(1) != 0 || now.argument(2) != 0 ||
      now.argument(4) != UINT64_MAX)
    refuse_resolver("reads the clock, or otherwise calls the vDSO");
  tracee_.protect(syscall_site_, initial_stack_.vdso(), PROT_READ | PROT_EXEC);
  do {
    if (tracee_.step() == SIGSEGV) refuse_crash();
  } while (initial_stack_.vdso().contains(tracee_.registers().next_instruction()));
  tracee_.protect(syscall_site_, initial_stack_.vdso(), PROT_READ);
}

// libc's early set-up asks once for the stack limit, and may draw malloc's key into a variable of
// its own. Writing and exiting refuse the image later, with the program's own words.
void ResolverWatch::check_system_call(const SystemCall& call) {
  if (is_in_interpreter() || call.number == SYS_write || call.number == SYS_writev ||
      call.number == SYS_exit || call.number == SYS_exit_group)
    return;
  if (is_in_libc(tracee_.registers().next_instruction())) {
    if (call.number == SYS_prlimit64 && !std::exchange(has_read_limit_, true)) return;
    if (call.number == SYS_getrandom && is_in_libc({call.arguments[0]})) return;
  }
  refuse_resolver(fmt::format("makes system call {}", call.number));
}

void ResolverWatch::require_usual_reads() const {
  if (has_unusual_read_) refuse_resolver("has ld.so read the arguments or the environment");
}

const LoadedModule* ResolverWatch::module_at(Address address) const {
  for (const LoadedModule& module : modules_.all)
    if (module.span().contains(address) || module.split_data().contains(address)) return &module;
  return nullptr;
}

bool ResolverWatch::is_in_interpreter() const {
  return modules_.interpreter().span().contains(tracee_.registers().next_instruction());
}

bool ResolverWatch::is_in_libc(Address address) const {
  const LoadedModule* module = module_at(address);
  return module != nullptr && module->file->elf->soname() == "libc.so.6";
}

void ResolverWatch::refuse_resolver(const std::string& act) const {
  const LoadedModule* module = module_at(tracee_.registers().next_instruction());
  const std::string place = module == nullptr || module == &modules_.executable()
                                ? ""
                                : fmt::format(" (by code in {})", module->file->path);
  refuse(Reason::unsupported,
         "{}: an IFUNC resolver {}{}, so an image could hold the wrong function; run the program "
         "without one, or make that choice in a constructor",
         modules_.executable().file->path, act, place);
}

}  // namespace omos
