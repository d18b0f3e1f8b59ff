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
  // The region's first page, with the headers, and then the tables that follow `code_end`. Virtual
  // addresses equal file offsets.
  std::string finish(uint64_t code_end);

 private:
  void add(const PlannedMapping& mapping, std::string_view name, Address address, uint64_t size);
  bool add_full_symbol_table(const PlannedMapping& mapping, Address base, Bytes file);
  bool add_debug_file(const PlannedMapping& mapping, const ImageModule& module);

  ElfBuilder builder_;
};

}  // namespace omos
