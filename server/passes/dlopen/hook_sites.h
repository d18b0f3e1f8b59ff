// Finds the places in ld.so where the dlopen pass hooks it. The file is stripped, so they are known
// by their instructions.
#pragma once

#include <set>
#include <vector>

#include "server/arch/decoder.h"
#include "server/elf/functions.h"

namespace omos {

struct SystemCallSite {
  FunctionRange function;
  uint64_t address = 0;
  uint64_t number = 0;
};

std::vector<SystemCallSite> find_system_calls(const ElfModule& interpreter,
                                              const std::set<uint64_t>& numbers,
                                              arch::Decoder& decoder);

// _dl_relocate_object, which takes a link map, its scope and the mode of dlopen. Throws if there is
// no such function, or more than one.
FunctionRange find_relocator(const ElfModule& interpreter);

}  // namespace omos
