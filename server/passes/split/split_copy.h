// Rewrites a library so that its RELRO and its data lie further from its code.
#pragma once

#include <string>

#include "server/passes/split/analysis.h"

namespace omos {

// How far each part moves: a multiple of its alignment, which keeps the parts in their order.
struct Distances {
  uint64_t relro = 0;  // if 0, RELRO stays with the code
  uint64_t data = 0;

  uint64_t of(Part part) const {
    return part == Part::data ? data : part == Part::relro ? relro : 0;
  }
};

// The bytes of a library that any ld.so can load, with a PT_LOAD of its own for each part. Throws
// if a part is out of reach.
//
// Where RELRO moves, the old place of the dynamic section keeps a read-only copy of it, which is
// not relocated. See point_at_old_dynamic_sections in split_link_maps.cc for why.
std::string split_copy(const ElfModule& elf, const SplitAnalysis& analysis, Distances distances);

}  // namespace omos
