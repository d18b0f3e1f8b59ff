// The audit module. ld.so loads it before any library of the program, and runs its constructor.
// That either takes over, or returns; then la_version declines, and the module is unloaded.
//
// Every program of a job pays for the decision, so it takes one system call and writes to no page.
#include <unistd.h>

#include "bootstrap-loader/arena.h"
#include "bootstrap-loader/audit/takeover.h"
#include "bootstrap-loader/job_settings.h"

namespace omos::bare {
namespace {

// ld.so starts such a program sooner than the daemon could answer, and has room for libc's TLS.
bool is_small(const Process& process) {
  constexpr uint64_t max_size = 1 << 20;
  const LoadedModule program = LoadedModule::executable(process);
  const DynamicTables tables = program.tables();
  const AddressRange pages = program.pages();
  return tables.value(DT_NEEDED) != 0 && tables.needs_only("libc.so.6") &&
         pages.end - pages.start < max_size && process.variable("LD_PRELOAD").empty() &&
         sys(SYS_access, "/etc/ld.so.preload", R_OK) != 0 &&
         !tables.imports_any(job::functions_that_hide_files);
}

// Beside another module, ld.so does with TLS what it would do without OMOS.
bool has_other_module(const Process& process) {
  for (const char** entry = process.environment; *entry; ++entry)
    if (**entry == 'L' && Text(*entry).starts_with("LD_AUDIT=") &&
        (*entry)[sizeof job::audit_variable] != 0 && !is_own_audit_entry(*entry))
      return true;
  return false;
}

void decide(const Process& process, const void* caller) {
  const JobSettings job(process);
  const bool is_strict = process.is_switched_on("OMOS_STRICT") || job.changes_behaviour();
  const bool is_for_wrapper = is_wrapper_launch(process);
  const bool is_command = process.auxiliary_value(AT_BASE) == 0;
  if (!is_for_wrapper && !is_strict && !job.is_profile() && !is_command && is_small(process))
    return;
  const Interpreter interpreter(process, caller);
  if (interpreter.has_loaded_libraries()) return;  // the program has opened the module by dlopen
  if (interpreter.can_restart() && (is_for_wrapper || !has_other_module(process)))
    take_over(process, interpreter);
  if (is_strict || is_for_wrapper)
    fail(failed, {process.executed_path(), ": ",
                  interpreter.can_restart() ? "LD_AUDIT asks for ld.so's own work"
                                            : "its ld.so is of an unknown kind"});
}

}  // namespace

// The module's DT_INIT. Where an old ld.so runs as a command, the count is not below the arguments.
extern "C" [[gnu::used]] void start_module(int count, char** arguments) {
  uint64_t* const stack = reinterpret_cast<uint64_t*>(arguments) - 1;
  if (count > 0 && *stack == static_cast<uint64_t>(count))
    decide(Process(stack), __builtin_return_address(0));
}

extern "C" [[gnu::used, gnu::visibility("default")]] unsigned la_version(unsigned /*version*/) {
  return 0;
}

}  // namespace omos::bare
