// The address ranges of a module's functions, from the unwind tables that stripping leaves in
// place.
#pragma once

#include <vector>

#include "server/elf/elf_module.h"

namespace omos {

struct FunctionRange {
  uint64_t start = 0;
  uint64_t end = 0;
};

// One range for each FDE that PT_GNU_EH_FRAME lists, sorted and disjoint. Empty where that table is
// absent or damaged.
std::vector<FunctionRange> function_ranges(const ElfModule& module);

}  // namespace omos
