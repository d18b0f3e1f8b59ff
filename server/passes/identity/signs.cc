// Searches a module for mentions of its process's executable.
#include "server/passes/identity/signs.h"

#include "base/files.h"
#include "server/passes/fragile_modules.h"
#include "server/passes/identity/link_readers.h"

namespace omos {

std::optional<std::string> why_module_could_tell(const ElfModule& module) {
  if (is_go_program(module)) return "Go reads /proc/self/exe without libc";
  if (names_proc_file(module, "exe") && !only_reads_exe_link(module))
    return "it may do more with /proc/self/exe than read the link";
  return std::nullopt;
}

std::string active_security_module() {
  constexpr char apparmor[] = "/sys/module/apparmor/parameters/enabled";
  if (::access(apparmor, R_OK) == 0 && read_file(apparmor).starts_with('Y')) return "AppArmor";
  return exists("/sys/fs/selinux/enforce") ? "SELinux" : "";
}

}  // namespace omos
