// The signs that only the kernel's own exec will do for a program.
#pragma once

#include <optional>
#include <string>

#include "server/elf/elf_module.h"

namespace omos {

// Why this module could tell that the kernel has executed the loader.
std::optional<std::string> why_module_could_tell(const ElfModule& module);

// The name of the security module that may have rules for executing files; empty if none is active.
std::string active_security_module();

}  // namespace omos
