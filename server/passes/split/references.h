// The fields of a library that change when its parts move, by where they are found.
#pragma once

#include <compare>
#include <string>
#include <vector>

#include "server/passes/split/shape.h"

namespace omos {

// A field that holds the distance from a place in one part to a place in another. An address counts
// from the library's base, which is in the code.
struct Reference {
  uint64_t address = 0;
  int32_t size = 4;  // a signed 32-bit field, or a 64-bit one
  Part to = Part::data;
  Part from = Part::code;

  auto operator<=>(const Reference&) const = default;
};

struct References {
  std::vector<Reference> fields;
  std::vector<uint64_t> pointers;   // the addresses that are taken, where tables may start
  std::vector<uint64_t> relocated;  // the words that ld.so writes, sorted
  // The first thing that only the linker's record could settle; empty if there is none.
  std::string guess;

  void add(Reference reference) {
    if (reference.to != reference.from) fields.push_back(reference);
  }
  template <typename... Args>
  void note_guess(fmt::format_string<Args...> format, Args&&... args) {
    if (guess.empty()) guess = fmt::format(format, std::forward<Args>(args)...);
  }
};

// Relocations, symbols and the dynamic section; of DT_RELR, only the words that it relocates.
void find_dynamic_references(const Shape& shape, References& found);

// Personality routines in .eh_frame, and the types that handlers catch. Needs `relocated`.
void find_unwind_references(const Shape& shape, References& found);

// The RIP-relative operands in these sections of code.
void find_code_references(const Shape& shape, std::span<const Section> sections, References& found);
// Throws if one of the pointers leads to what looks like offsets into another part.
// Needs `relocated`.
void refuse_offset_tables(const Shape& shape, const References& found);

// Whether the library was linked with --emit-relocs, and not stripped since.
bool has_recorded_references(const ElfModule& elf);
// All that the linker recorded: every reference but those in the tables and code that it made.
void find_recorded_references(const Shape& shape, References& found);

}  // namespace omos
