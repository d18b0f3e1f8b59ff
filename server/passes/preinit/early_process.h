// The interpreted process in which constructors run. It stands in for the kernel, and for the few
// functions of libc that are not interpreted.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "server/passes/preinit/file_calls.h"
#include "server/passes/preinit/repairs.h"

namespace omos {

class EarlyProcess {
 public:
  // `set_variables` are known to be set; any other that a constructor asks for is taken as unset.
  EarlyProcess(Capture& capture, ModuleFiles& files, std::set<std::string> set_variables);

  // Calls the functions as ld.so calls constructors. If it disqualifies them, nothing has changed.
  // Unless `is_asked_for`, they may do only what no process could tell, and what costs it nothing.
  void construct(const std::vector<Address>& functions, bool is_asked_for);
  // Of the last of those calls: the functions that returned, and their instructions.
  struct Progress {
    size_t functions = 0;
    uint64_t instructions = 0;
  };
  Progress progress() const { return progress_; }
  // Makes malloc take the program's own blocks from the kernel, as it does without an early heap.
  void trim_heap();
  void keep_in_image();

  void forbid_call(Address function, const std::string& reason);
  ImageMemory& memory() { return memory_; }

 private:
  // A call of malloc or its kin, from outside them.
  struct Allocation {
    std::optional<uint64_t> kept_size;  // of the block that it returns, if it returns one
    arch::Value old_errno;
    bool has_failed_call = false;
  };

  arch::Value run(Address function, const std::array<arch::Value, 3>& arguments);
  void hook(Address function, std::function<void()> action);
  void hook_libc();
  void reserve_what_libc_sets();
  void serve_getenv();
  Range block_at(const arch::Value& pointer);
  void enter_allocator(std::optional<uint64_t> kept_size);
  void leave_allocator();
  arch::Value serve_system_call();
  arch::Value serve_allocator(uint64_t number);
  arch::Value map_heap();

  Capture& capture_;
  ModuleFiles& module_files_;
  const ImageModule& libc_;
  const std::set<std::string> set_variables_;
  ImageMemory memory_;
  arch::Interpreter interpreter_;
  std::map<Address, std::function<void()>> hooks_;
  arch::Value errno_;  // its address
  Repairs repairs_;
  std::set<std::string> unset_variables_;

  // Of the calls that are under way.
  bool is_asked_for_ = false;
  Progress progress_;
  uint64_t instruction_limit_ = UINT64_MAX;
  std::optional<FileCalls> files_;
  std::optional<Allocation> allocation_;
  bool break_was_refused_ = false;
  bool is_trimming_ = false;
};

}  // namespace omos
