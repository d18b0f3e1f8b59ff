// The bytes of sections: unpacked, merged, and cut into parts for writing.
#pragma once

#include "server/link/state.h"

namespace omos::linker {

// Writes the section's `size` bytes, not yet relocated.
void copy_contents(const InputSection& section, uint8_t* out);

// Replaces the output's mergeable members by pools that hold each string or constant once, and
// gives every member its offset.
void merge_and_place(Linker& linker, OutputSection& output);

// Turns the output's members, which have their offsets, into parts.
void cut_into_parts(const Linker& linker, OutputSection& output);

}  // namespace omos::linker
