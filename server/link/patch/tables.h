// Brings the output's symbol tables and dynamic relocations up to date.
#pragma once

#include "server/link/patch/patch.h"
#include "server/link/patch/patch_buffer.h"
#include "server/link/target.h"

namespace omos::linker {

class Tables {
 public:
  explicit Tables(Linker& linker) : linker_(linker) {}

  void replace_local_symbols(const Replacement& replacement, PatchBuffer& buffer);
  // Adds, moves or removes it, in .symtab and in .dynsym.
  void write_global(Symbol& symbol, PatchBuffer& buffer);
  // Their symbols must have been written.
  void write_relocations(RelocationRuns& runs, target::DynamicRelocations relocations,
                         PatchBuffer& buffer);

 private:
  uint32_t add_string(std::string_view table, std::string_view text, PatchBuffer& buffer);
  uint32_t take_local_entries(uint32_t count);
  void write_static(Symbol& symbol, PatchBuffer& buffer);
  void write_dynamic(Symbol& symbol, PatchBuffer& buffer);
  uint32_t add_dynamic(const Symbol& symbol, PatchBuffer& buffer);
  uint16_t version_number(const Symbol& symbol) const;

  Linker& linker_;
  uint64_t idle_word_ = 0;  // for relocations that are no longer needed
};

}  // namespace omos::linker
