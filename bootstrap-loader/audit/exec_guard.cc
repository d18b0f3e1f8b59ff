// Writes a call over the first instruction of libc's execve, which all of its exec functions reach.
#include "bootstrap-loader/audit/exec_guard.h"

#include "bootstrap-loader/audit/loaded_module.h"
#include "bootstrap-loader/freestanding/job_exec.h"

namespace omos::bare {
namespace {

const launch::JobCopy* guarded_job;

}  // namespace

extern "C" [[gnu::used]] void before_execve(const char* path, const char* const* arguments,
                                            const char* const* environment) {
  if (address_of(path) >= page_size)
    exec_in_job(*guarded_job, {AT_FDCWD, path, arguments, environment, 0});
}
extern "C" [[gnu::visibility("hidden")]] const char execve_prologue[];
OMOS_EXECVE_PROLOGUE(execve_prologue, before_execve);

void guard_exec(const Process& process, const link_map* modules, bool may_write_code) {
  const JobSettings job(process);
  if (!job) return;
  const char* execve = nullptr;
  bool hides_files = false;
  for (const link_map* module = modules; module; module = module->l_next) {
    const DynamicTables tables(module->l_addr, module->l_ld);
    if (last_part(module->l_name) == "libc.so.6")
      execve = tables.find_symbol("execve");
    else if (!hides_files)
      hides_files = tables.imports_any(job::functions_that_hide_files);
  }
  if (!hides_files && !job.changes_behaviour()) return;
  guarded_job = job.copy();
  if ((may_write_code && execve &&
       write_branch(CallInstruction::call, call_site_in_execve(execve), execve_prologue)) ||
      job.changes_behaviour())
    return;
  // A new name of the same length, since ld.so and libc hold pointers into the vector.
  for (const char** entry = process.environment; *entry; ++entry)
    if (job::is_own_audit_entry(*entry))
      std::memcpy(const_cast<char*>(*entry), "OMOS_OFF=", sizeof job::audit_variable);
}

}  // namespace omos::bare
