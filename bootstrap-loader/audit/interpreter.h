// The ld.so that has loaded the audit module, and how to take back what it has done so far.
//
// An audit module makes ld.so fix the size of static TLS before it has seen any library, so that
// rustc, sanitizers and a preloaded jemalloc fail to start. Merely declining is therefore safe only
// for a program that needs just libc. For any other, ld.so starts again without the module.
#pragma once

#include <link.h>

#include "bootstrap-loader/audit/loaded_module.h"

namespace omos::bare {

class Interpreter {
 public:
  // `code` is any address in it.
  Interpreter(const Process& process, const void* code);

  // Not if its entry point is unknown code.
  bool can_restart() const { return entry_.load_program != nullptr; }
  const void* header() const { return &header_; }
  bool is_command() const { return is_command_; }

  // Makes the initial stack what the kernel wrote.
  Process restore_stack(const Process& process) const;
  // The kernel refuses to register a second area.
  void unregister_rseq() const;
  void unmap() const { module_.unmap(); }

  // Has ld.so load and relocate the program as if LD_AUDIT were not set, and returns the program's
  // entry point. The stack must have been restored.
  uint64_t load_afresh(const Process& process) const;
  // After that: the modules, in a list.
  const link_map* loaded_modules() const;
  // Runs the constructors and the program.
  [[noreturn]] void resume(const Process& process, uint64_t entry) const;

 private:
  Process restore_command(const Process& process) const;

  const Elf64_Ehdr& header_;
  LoadedModule module_;
  InterpreterEntry entry_;
  bool is_command_;  // as in `ld.so PROGRAM`
};

}  // namespace omos::bare
