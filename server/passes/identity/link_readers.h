// Most modules that name /proc/self/exe only ask where it leads, and the hooks answer that exactly.
#pragma once

#include "server/elf/elf_module.h"

namespace omos {

// Whether the module's code gives each path that ends in /exe to readlink or realpath, and does
// nothing else with it.
bool only_reads_exe_link(const ElfModule& module);

}  // namespace omos
