// Makes a region of code an ELF file with a symbol table, so that profilers can name what runs in
// it.
#pragma once

#include <string>

#include "server/elf/elf_builder.h"
#include "server/pipeline/layout.h"

namespace omos {

class SymbolFile {
 public:
  // Adds the functions of `module` that lie in a mapping whose offset is set.
  void add_functions(const PlannedMapping& mapping, const ImageModule& module);
  // Writes the headers into the region's first page, which must be spare, and appends the tables.
  // Virtual addresses equal file offsets.
  void finish(std::string& region);

 private:
  void add(const PlannedMapping& mapping, std::string_view name, Address address, uint64_t size);
  bool add_full_symbol_table(const PlannedMapping& mapping, Address base, Bytes file);
  bool add_debug_file(const PlannedMapping& mapping, const ImageModule& module);

  ElfBuilder builder_;
};

}  // namespace omos
