// Searches a module for mentions of its process's executable.
#include "server/passes/identity/signs.h"

#include "base/files.h"
#include "server/passes/fragile_modules.h"

namespace omos {

std::optional<std::string> why_module_could_tell(const ElfModule& module) {
  using namespace std::string_view_literals;
  if (is_go_program(module)) return "Go reads /proc/self/exe without libc";
  for (const Elf64_Phdr& segment : module.segments()) {
    if (segment.p_type != PT_LOAD) continue;
    const std::string_view text = text_of(module.bytes_at(segment.p_vaddr, segment.p_filesz));
    // Rust's strings do not end in a NUL.
    for (size_t at = 0; (at = text.find("/exe", at)) != std::string_view::npos; ++at)
      if (text.substr(at).starts_with("/exe\0"sv) || text.substr(0, at).ends_with("self"))
        return "it names /proc/self/exe";
  }
  if (names_proc_file_in_parts(module, "exe")) return "it names /proc/self/exe in parts";
  return std::nullopt;
}

std::string active_security_module() {
  constexpr char apparmor[] = "/sys/module/apparmor/parameters/enabled";
  if (::access(apparmor, R_OK) == 0 && read_file(apparmor).starts_with('Y')) return "AppArmor";
  return exists("/sys/fs/selinux/enforce") ? "SELinux" : "";
}

}  // namespace omos
