// Refuses a program whose IFUNC resolvers look at something that belongs to one process.
//
// ld.so calls resolvers while it relocates, so an image keeps their choices for every launch.
// Comparing two captures is not enough: a search for MODE=fast fails alike in both. So the access
// itself is observed. The initial stack's arguments fault, as the vDSO and the time stamp counter
// do.
#pragma once

#include <string>

#include "server/capture/initial_stack.h"
#include "server/capture/module_file.h"
#include "server/capture/tracee.h"

namespace omos {

class ResolverWatch {
 public:
  // `modules` grows as ld.so loads. `syscall_site` is as for Tracee::fork.
  ResolverWatch(Tracee& tracee, const InitialStack& initial_stack, const LoadedModules& modules,
                Address syscall_site)
      : tracee_(tracee),
        initial_stack_(initial_stack),
        modules_(modules),
        syscall_site_(syscall_site) {}

  // Makes the arguments fault. No code but ld.so's may have run yet.
  void guard_arguments();
  // After Tracee::Stop::fault: lets the process go on, or refuses the image.
  void serve_fault();
  // Refuses a system call that neither ld.so nor libc's early set-up makes.
  void check_system_call(const SystemCall& call);
  // ld.so reads more of the arguments than usual only to name the program in a message, or because
  // a resolver has called it. So this refuses if it has, and must follow the check for messages.
  void require_usual_reads() const;

 private:
  const LoadedModule* module_at(Address address) const;
  bool is_in_interpreter() const;
  bool is_in_libc(Address address) const;
  void serve_argument_access(Address address);
  void serve_vdso_call();
  [[noreturn]] void refuse_resolver(const std::string& act) const;

  Tracee& tracee_;
  const InitialStack& initial_stack_;
  const LoadedModules& modules_;
  Address syscall_site_;
  bool has_unusual_read_ = false;
  bool has_read_limit_ = false;
};

}  // namespace omos
