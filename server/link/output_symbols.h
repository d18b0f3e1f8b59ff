// How symbols appear in the output's symbol tables.
#pragma once

#include "server/link/state.h"

namespace omos::linker {

struct TableEntry {
  Elf64_Sym symbol;      // without its name
  uint32_t section = 0;  // if st_shndx is SHN_XINDEX
};

TableEntry table_entry(const Linker& linker, const Symbol& symbol);

// The name that ld.so sees, without a version.
std::string_view dynamic_name(const Symbol& symbol);

}  // namespace omos::linker
