// Rewrites a library so that its data lies further from its code.
#pragma once

#include <string>

#include "server/passes/split/analysis.h"

namespace omos {

// The bytes of a library that any ld.so can load, with a PT_LOAD of its own for the data.
// `distance` is a multiple of the cut's alignment. Throws if it puts the data out of reach.
std::string split_copy(const ElfModule& elf, const SplitAnalysis& analysis, uint64_t distance);

}  // namespace omos
