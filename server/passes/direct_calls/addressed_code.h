// Finds the parts of functions that may be data, because something takes their address.
//
// Assembly may keep a table between a function's .cfi_startproc and .cfi_endproc. If its bytes
// happen to be those of a call, rewriting that call would change the table.
#pragma once

#include <vector>

#include "server/arch/decoder.h"
#include "server/elf/functions.h"

namespace omos {

class AddressedCode {
 public:
  AddressedCode(const ElfModule& module, arch::Decoder& decoder);

  // Whether the byte lies at or behind an address that is taken in its function.
  bool may_be_data(uint64_t address) const;

 private:
  static constexpr size_t no_function = SIZE_MAX;

  size_t function_at(uint64_t address) const;
  void note_data(uint64_t address);
  void note_pointer(uint64_t address);
  void note_symbols();
  void note_stored_pointers();
  void note_operands(uint64_t start, uint64_t end);
  bool note_operands_by_decoding(size_t function);

  const ElfModule& module_;
  arch::Decoder& decoder_;
  std::vector<FunctionRange> functions_;
  std::vector<uint64_t> data_starts_;  // for each function; its end if it has no data
};

}  // namespace omos
