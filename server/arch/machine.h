// How ELF files and glibc name the machine that OMOS is built for.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace omos::arch {

struct Machine {
  std::string_view name;  // as messages spell it
  uint16_t elf_number;    // e_machine
  std::string_view interpreter_path;
  std::string_view interpreter_soname;
  std::string_view hwcaps_prefix;  // starts the name of each folder in glibc-hwcaps/
  uint32_t library_cache_flags;    // mark this machine's entries in ld.so.cache
  // $PLATFORM and the search path, for an ld.so that is too old to be asked.
  std::string_view default_platform;
  std::array<std::string_view, 4> default_folders;
};

}  // namespace omos::arch

// Defines the constant `arch::machine`.
#ifdef __x86_64__
#include "server/arch/x86_64/machine.h"
#else
#error "the server has not been ported to this processor"
#endif
