// The fields of a library that change when its data moves, by where they are found.
#pragma once

#include <compare>
#include <vector>

#include "server/passes/split/shape.h"

namespace omos {

struct Reference {
  uint64_t address = 0;
  int32_t size = 4;  // a signed 32-bit field, or a 64-bit one
  int32_t sign = 1;  // -1 for an offset from the data to the rest

  auto operator<=>(const Reference&) const = default;
};

struct References {
  std::vector<Reference> fields;
  std::vector<uint64_t> pointers;   // the addresses that are taken, where tables may start
  std::vector<uint64_t> relocated;  // the words that ld.so writes, sorted
};

// Relocations, symbols and the dynamic section; of DT_RELR, only the words that it relocates.
void find_dynamic_references(const Shape& shape, References& found);
// The addresses that DT_RELR relocates, in its order.

// Personality routines in .eh_frame, and the types that handlers catch. Needs `relocated`.
void find_unwind_references(const Shape& shape, References& found);

// The RIP-relative operands in these sections of code.
void find_code_references(const Shape& shape, std::span<const Section> sections, References& found);
// Throws if one of the pointers leads to what looks like offsets into the other part.
// Needs `relocated`.
void refuse_offset_tables(const Shape& shape, const References& found);

// Whether the library was linked with --emit-relocs, and not stripped since.
bool has_recorded_references(const ElfModule& elf);
// All that the linker recorded: every reference but those in the tables and code that it made.
void find_recorded_references(const Shape& shape, References& found);

}  // namespace omos
