// The identity of x86-64. Only server/arch/machine.h includes this.
#pragma once

#include <elf.h>

namespace omos::arch {

inline constexpr Machine machine{
    .name = "x86-64",
    .elf_number = EM_X86_64,
    .interpreter_path = "/lib64/ld-linux-x86-64.so.2",
    .interpreter_soname = "ld-linux-x86-64.so.2",
    .hwcaps_prefix = "x86-64-v",
    .library_cache_flags = 0x0303,
    .default_platform = "x86_64",
    .default_folders = {"/lib64", "/usr/lib64", "/lib", "/usr/lib"},
};

}  // namespace omos::arch
