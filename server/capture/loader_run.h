// One traced run of the real ld.so, from its entry point until _dl_start returns.
//
// Each system call is repeated at launch, or joins the image's key, or refuses the image.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "server/capture/module_file.h"
#include "server/capture/resolver_watch.h"
#include "server/capture/scene.h"
#include "server/capture/tracee.h"

namespace omos {

// The name of a preload that only serves to make ld.so look up $ORIGIN.
constexpr std::string_view origin_probe = ".omos-origin-probe";

struct CaptureSubject {
  const ModuleFile* executable = nullptr;
  const ModuleFile* interpreter = nullptr;
  std::string identity;  // what readlink says of /proc/self/exe
  std::vector<std::string> variables;
  uint64_t stack_limit = 0;
};

struct Arrangement {
  std::function<Address(const ModuleFile&)> base_of;
  Range heap;         // for ld.so's own allocations
  Range passing;      // for files that it maps only while it loads, such as ld.so.cache
  Range joined_data;  // mapped in advance, since split libraries share its pages
};

struct LoadedModule {
  const ModuleFile* file = nullptr;
  Address base;
  Range span() const { return moved(file->span, base); }
  bool is_parted() const { return file->parted_data.size() != 0; }
  Range parted_data() const { return is_parted() ? moved(file->parted_data, base) : Range{}; }
};

ProgramStart program_start(const LoadedModule& executable, Address interpreter_base);

class LoaderRun {
 public:
  LoaderRun(const CaptureSubject& subject, ModuleFiles& files, Arrangement arrangement, int variant,
            int cpu);

  const Scene& scene() const { return scene_; }
  const Tracee& tracee() const { return tracee_; }
  Tracee& tracee() { return tracee_; }
  // The executable, ld.so, then the libraries as they were mapped.
  const std::vector<LoadedModule>& modules() const { return modules_; }
  Range used_heap() const { return {arrangement_.heap.start, heap_top_}; }
  const std::vector<launch::Call>& calls() const { return calls_; }
  bool made_stack_executable() const { return made_stack_executable_; }
  Address resume() const { return resume_; }      // holds an int3
  Address gadget() const { return resume_ + 1; }  // holds `syscall; int3`

  // Runs a function in the stopped process.
  Address call(Address function, const std::array<uint64_t, 3>& arguments = {});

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
  Arrangement arrangement_;
  std::vector<LoadedModule> modules_;
  Scene scene_;
  Tracee tracee_;
  Address resume_;
  ResolverWatch watch_;
  Address heap_top_;
  Address passing_top_;
  int passing_files_ = 0;                        // still mapped
  std::map<uint64_t, OpenModule> open_modules_;  // by descriptor
  Range reservation_;                            // ld.so's own, for a module with large alignment
  std::vector<launch::Call> calls_;
  bool made_stack_executable_ = false;
  uint16_t random_words_ = 0;
  std::string messages_;
};

}  // namespace omos
