// The bytes of sections: unpacked, split, and cut into parts for writing.
#pragma once

#include "server/link/state.h"

namespace omos::linker {

// Writes the section's `size` bytes, not yet relocated.
void copy_contents(const InputSection& section, uint8_t* out);  // compression.cc

// For any thread. A section that cannot be merged after all is left whole.
void cut_into_pieces(Linker& linker, InputSection& section);  // merge.cc

// For any thread. An object's .eh_frame refers to all its functions, so as one section it would
// keep them all alive. This splits it into records, and attaches each to the code that it
// describes.
void split_frames(ObjectFile& file, InputSection& section);  // eh_frame.cc

// Turns the output's members, which have their offsets, into parts.
void cut_into_parts(const Linker& linker, OutputSection& output);  // parts.cc

}  // namespace omos::linker
