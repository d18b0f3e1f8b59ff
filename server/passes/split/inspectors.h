// Recognises modules that could tell a split library from a whole one: by its extent, which
// overlaps that of others, or by the l_ld of its link map, which leads to entries that are not
// relocated if its RELRO has moved.
#pragma once

#include <string>

#include "server/elf/elf_module.h"

namespace omos {

// Any way in which the module could reach another's program headers or link map, as in "imports
// dlopen". Empty if there is none.
std::string how_it_could_inspect_libraries(const ElfModule& elf);

// Whether it has one of the ways that serve for little else than link maps.
bool asks_for_link_maps(const ElfModule& elf);

}  // namespace omos
