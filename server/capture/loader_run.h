// One traced run of the real ld.so, from its entry point until _dl_start returns.
//
// The tracer stops at each system call. Either the loader will repeat the call in every process, or
// its answer becomes an input on which the image depends, or the image is refused.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "server/capture/initial_stack.h"
#include "server/capture/module_file.h"
#include "server/capture/resolver_watch.h"
#include "server/capture/tracee.h"

namespace omos {

// The name of a preload that does not exist, and only serves to make ld.so look up $ORIGIN.
constexpr std::string_view origin_probe = ".omos-origin-probe";

struct CaptureSubject {
  const ModuleFile* executable = nullptr;
  const ModuleFile* interpreter = nullptr;
  std::string identity;  // what readlink says of /proc/self/exe
  std::vector<std::string> variables;
  uint64_t stack_limit = 0;
};

struct LoadAddresses {
  std::function<Address(const ModuleFile&)> base_of;
  Range heap;        // for ld.so's own allocations
  Range temporary;   // for files that it maps only while it loads, such as ld.so.cache
  Range split_data;  // mapped in advance, since split libraries share its pages
  // The run ends once all modules are mapped, which takes half the time. Nothing is relocated.
  bool only_maps = false;
};

ProgramStart program_start(const LoadedModule& executable, Address interpreter_base);

class LoaderRun {
 public:
  LoaderRun(const CaptureSubject& subject, ModuleFiles& files, LoadAddresses addresses, int variant,
            int cpu);

  const InitialStack& initial_stack() const { return initial_stack_; }
  const Tracee& tracee() const { return tracee_; }
  Tracee& tracee() { return tracee_; }
  const LoadedModules& modules() const { return modules_; }
  Range used_heap() const { return {addresses_.heap.start, heap_top_}; }
  const std::vector<launch::Call>& calls() const { return calls_; }
  bool made_stack_executable() const { return made_stack_executable_; }
  // Where _dl_start returns to. The run has put a breakpoint there, and behind it a system call
  // instruction for Tracee to use, and another breakpoint.
  Address resume() const { return resume_; }
  Address syscall_site() const { return resume_ + arch::breakpoint_instruction.size(); }
  static std::string code_at_resume();

  // Runs a function in the stopped process.
  Address call(Address function, const arch::CallArguments& arguments = {});

 private:
  struct OpenModule {
    const ModuleFile* file = nullptr;
    bool mapped = false;
  };

  void prepare_child() const;
  bool runs_to_system_call();
  [[noreturn]] void refuse_with_messages() const;
  void serve(const SystemCall& call);
  void serve_open(SystemCall call);
  void serve_status(const SystemCall& call, uint64_t fd, Address buffer);
  void serve_path_probe(const SystemCall& call, uint64_t path_argument);
  void serve_readlink(uint64_t path, uint64_t buffer, uint64_t size);
  void serve_map(const SystemCall& call);
  void serve_unmap(const SystemCall& call);
  void serve_protect(const SystemCall& call);
  void serve_thread_setup(const SystemCall& call);
  void serve_random(const SystemCall& call);
  void serve_limit(const SystemCall& call);
  void serve_message(const SystemCall& call);
  void map_module(SystemCall call, const LoadedModule& module);
  void map_at(SystemCall call, Address address);
  const LoadedModule* module_holding(Range range) const;

  const CaptureSubject& subject_;
  ModuleFiles& files_;
  LoadAddresses addresses_;
  LoadedModules modules_;
  InitialStack initial_stack_;
  Tracee tracee_;
  Address resume_;
  ResolverWatch watch_;
  Address heap_top_;
  Address temporary_top_;
  int temporary_files_ = 0;                      // still mapped
  std::map<uint64_t, OpenModule> open_modules_;  // by descriptor
  Range reservation_;                            // ld.so's own, for a module with large alignment
  std::vector<launch::Call> calls_;
  bool made_stack_executable_ = false;
  uint16_t random_words_ = 0;
  bool expects_probe_message_ = false;
  std::string messages_;
};

}  // namespace omos
