// Recognises modules that would notice rewritten calls, or how an image is mapped.
#pragma once

#include <optional>
#include <string>

#include "server/elf/elf_module.h"

namespace omos {

// Does in advance the slow part of the functions below, so that it can be done on several threads.
void scan_for_signs(const ElfModule& module);

bool is_go_program(const ElfModule& module);

// For a module that is known to read its own instructions: the reason, for the user.
std::optional<std::string> why_code_must_not_change(const ElfModule& module);

// Whether it is a known hooking library, which expects every module's calls to follow the GOT.
bool patches_got_slots(const ElfModule& module);

// mlockall counts all of the address space against RLIMIT_MEMLOCK, padding too.
bool may_lock_memory(const ElfModule& module);

// Whether it may give advice that only anonymous memory takes, such as MADV_WIPEONFORK.
bool may_advise_on_memory(const ElfModule& module);
bool may_open_libraries(const ElfModule& module);
// Whether it may raise RLIMIT_CORE.
bool may_raise_limits(const ElfModule& module);

// Whether it seems to name /proc/PID/NAME, whole or in parts.
bool names_proc_file(const ElfModule& module, std::string_view name);

// What a module seems to look for in its own process's /proc/PID/maps.
enum class MapsUse { nothing, executable_header, files };
MapsUse use_of_own_maps(const ElfModule& module);

}  // namespace omos
