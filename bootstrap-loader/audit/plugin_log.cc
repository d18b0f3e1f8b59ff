// ld.so calls an empty function for debuggers whenever its list of modules has changed. This writes
// a jump over that function.
#include "bootstrap-loader/audit/plugin_log.h"

#include <sys/uio.h>

#include "bootstrap-loader/arena.h"
#include "bootstrap-loader/audit/loaded_module.h"
#include "bootstrap-loader/names.h"

namespace omos::bare {
namespace {

const r_debug* debug_state;
const char* log_path;
const char* program;
size_t known_modules;

[[gnu::noinline]] void log_new_modules() {
  size_t count = 0;
  for (const link_map* module = debug_state->r_map; module; module = module->l_next) {
    if (count++ < known_modules || !log_path) continue;
    const Digits opening(sys(SYS_getpid) << 32 | known_modules);
    const auto part = [](Text text) { return iovec{const_cast<char*>(text.data()), text.size()}; };
    const iovec record[] = {part(opening), part({program, std::strlen(program) + 1}),
                            part({module->l_name, std::strlen(module->l_name) + 1})};
    sys(SYS_writev, File(log_path, O_WRONLY | O_APPEND).number(), record, std::size(record));
  }
  known_modules = count;
}

// ld.so may know that the empty function changes no register.
[[gnu::no_caller_saved_registers, gnu::target("general-regs-only")]] void on_debug_event() {
  if (debug_state->r_state == r_debug::RT_CONSISTENT) log_new_modules();
}

}  // namespace

void log_plugins(const Process& process, const link_map* modules) {
  const JobSettings job(process);
  if (!job || !job.is_profile()) return;
  for (const link_map* module = modules; module && !debug_state; module = module->l_next)
    if (last_part(module->l_name) == last_part(glibc_interpreter))
      debug_state = reinterpret_cast<const r_debug*>(
          DynamicTables(module->l_addr, module->l_ld).find_symbol("_r_debug"));
  if (!debug_state || !debug_state->r_map) return;
  log_new_modules();
  log_path = job.value(job::address);
  program = follow_links("/proc/self/exe");
  write_branch(CallInstruction::jump,
               room_in_empty_function(reinterpret_cast<const char*>(debug_state->r_brk)),
               reinterpret_cast<const void*>(&on_debug_event));
}

}  // namespace omos::bare
