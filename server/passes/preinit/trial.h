// Runs constructors in a copy of the captured process, and watches what they touch.
#pragma once

#include <memory>
#include <set>
#include <stdexcept>
#include <string>

#include "server/capture/capture.h"

namespace omos {

// Why a library's constructors must run in each process; completes "its constructors ...".
class Disqualified : public std::runtime_error {
  using runtime_error::runtime_error;
};

// What all trials of one build share.
struct TrialRules {
  const Image& image;
  ModuleFiles& files;
  Address breakpoint;    // holds one, to which functions return
  Address syscall_site;  // holds a system call instruction
  Address getenv;        // libc's, which holds a breakpoint; zero if not found
  std::set<std::string> set_variables;
  Address heap_limit;
  // Functions of libc, each with a breakpoint, whose state a library may change at launch.
  std::map<Address, std::string> unsettled;
};

class Trial {
 public:
  Trial(const TrialRules& rules, const InitialStack& initial_stack, Tracee& original,
        Address heap_top)
      : process(original.fork(rules.syscall_site)),
        heap_top(heap_top),
        rules_(rules),
        initial_stack_(initial_stack) {}

  // Calls `function` as ld.so calls a constructor. Throws Disqualified.
  void construct(Address function);
  // Calls one of libc's own functions, which may read the arguments or seed malloc.
  uint64_t call_libc(Address function, const arch::CallArguments& arguments);
  arch::CallArguments main_arguments() const;

  std::unique_ptr<Tracee> process;
  Address heap_top;
  std::set<std::string> unset_variables;  // that were asked for

 private:
  void enter(Address function, const arch::CallArguments& arguments);
  bool has_returned() const;
  bool steps_past_argument_count();
  void run_to_return();
  void serve_signal(int signal);
  void serve_breakpoint();
  void serve_getenv();
  void serve(const SystemCall& call);
  void serve_file(const SystemCall& call);
  void note_path(InputKind kind, uint64_t address);

  const TrialRules& rules_;
  const InitialStack& initial_stack_;
  bool in_libc_ = false;
  bool break_was_refused_ = false;
  std::set<uint64_t> open_files_;
};

}  // namespace omos
