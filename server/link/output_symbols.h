// How symbols appear in the output's symbol tables.
#pragma once

#include "server/link/state.h"

namespace omos::linker {

struct TableEntry {
  Elf64_Sym symbol;      // without its name
  uint32_t section = 0;  // if st_shndx is SHN_XINDEX
};

TableEntry table_entry(const Linker& linker, const Symbol& symbol);

// In .symtab: which of an object's local symbols it lists, and how it lists a global one.
std::vector<uint32_t> listed_locals(const Linker& linker, ObjectFile& file);
bool becomes_local(const Linker& linker, const Symbol& symbol);
TableEntry static_entry(const Linker& linker, const Symbol& symbol);

// In .dynsym. The name has no version.
Elf64_Sym dynamic_entry(const Linker& linker, const Symbol& symbol);
std::string_view dynamic_name(const Symbol& symbol);

}  // namespace omos::linker
