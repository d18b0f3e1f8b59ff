// .note.gnu.property: the processor features that code needs, and the protections that it suits.
#pragma once

#include "server/link/state.h"

namespace omos::linker::x86_64 {

void read_properties(Bytes note, ObjectFile& file);
// Merges the objects' properties into the output's note. The PLT must be known by now.
void make_property_note(Linker& linker);

}  // namespace omos::linker::x86_64
