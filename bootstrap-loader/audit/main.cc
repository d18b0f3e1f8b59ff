// The audit module. ld.so loads it before any library of the program, and asks for its version. It
// either declines, and is unloaded, or takes over and does not return.
//
// Every program of a job pays for the decision, so it takes one system call.
#include <unistd.h>

#include "bootstrap-loader/arena.h"
#include "bootstrap-loader/audit/takeover.h"
#include "proto/job.h"

namespace omos::bare {
namespace {

uint64_t* initial_stack;

bool has_preload(const Process& process) {
  for (const char** entry = process.environment; *entry; ++entry)
    if (**entry == 'L' && !value_in(*entry, "LD_PRELOAD").empty()) return true;
  return sys(SYS_access, "/etc/ld.so.preload", R_OK) == 0;
}

// ld.so starts such a program sooner than the daemon could answer, and has room for libc's TLS.
bool is_small(const Process& process) {
  constexpr uint64_t max_size = 1 << 20;
  const LoadedModule program = LoadedModule::executable(process);
  const DynamicTables tables = program.tables();
  const AddressRange pages = program.pages();
  return tables.value(DT_NEEDED) != 0 && tables.needs_only("libc.so.6") &&
         pages.end - pages.start < max_size && !has_preload(process) &&
         !tables.imports_any(job::functions_that_hide_files);
}

// Beside another module, ld.so does with TLS what it would do without OMOS.
bool has_other_module(const Process& process) {
  for (const char** entry = process.environment; *entry; ++entry)
    if (!value_in(*entry, job::audit_variable).empty() && !job::is_own_audit_entry(*entry))
      return true;
  return false;
}

void decide(const Process& process, const void* caller, bool may_decline) {
  const Text settings = process.variable(job::settings_variable);
  const bool is_required = is_wrapper_launch(process) || process.is_switched_on("OMOS_STRICT") ||
                           settings.starts_with(job::mode_changed);
  const bool is_command = process.auxiliary_value(AT_BASE) == 0;
  if (may_decline && !is_required && !settings.starts_with(job::mode_profile) && !is_command &&
      is_small(process))
    return;
  const Interpreter interpreter(process, caller);
  if (interpreter.can_restart() && (is_wrapper_launch(process) || !has_other_module(process)))
    take_over(process, interpreter);
  if (is_required)
    fail(failed, {process.executed_path(), ": ",
                  interpreter.can_restart() ? "LD_AUDIT asks for ld.so's own work"
                                            : "its ld.so is of an unknown kind"});
}

}  // namespace

// The module's DT_INIT. Where an old ld.so runs as a command, the count is not below the arguments.
extern "C" [[gnu::used]] void note_stack(int count, char** arguments) {
  uint64_t* const stack = reinterpret_cast<uint64_t*>(arguments) - 1;
  if (count > 0 && *stack == static_cast<uint64_t>(count)) initial_stack = stack;
}

// Before glibc 2.35 the version is 1, and some such ld.so crash if a module declines. To them, this
// one is at worst a module that audits nothing.
extern "C" [[gnu::used, gnu::visibility("default")]] unsigned la_version(unsigned version) {
  if (initial_stack) decide(Process(initial_stack), __builtin_return_address(0), version > 1);
  return version > 1 ? 0 : version;
}

}  // namespace omos::bare
