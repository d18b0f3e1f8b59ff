// The operands by which code forms addresses.
#pragma once

#include <optional>

#include "server/arch/decoder.h"

namespace omos::arch {

// An operand that is given by its distance from the instruction.
struct RelativeOperand {
  uint64_t field = 0;  // the address of that distance
  uint64_t target = 0;
  // The register that receives `target` itself; no_register if the memory there is accessed.
  int destination = no_register;

  bool takes_address() const { return destination != no_register; }
};

// `code`, at `address`, starts with `instruction`, which has such an operand.
RelativeOperand read_operand(Bytes code, uint64_t address, Instruction instruction);

// Bytes that would be a relative operand, if they are code and an instruction starts where it must.
struct PossibleOperand {
  uint64_t address = 0;  // of the first of them
  uint64_t field = 0;
  // The target depends on the rest of the instruction, and lies from the first to the last.
  uint64_t first_target = 0;
  uint64_t last_target = 0;
  bool takes_address = false;  // of first_target
};

// Finds every such operand without decoding, and so also in bytes that cannot be decoded.
class OperandSearch {
 public:
  OperandSearch(Bytes code, uint64_t address) : code_(code), address_(address) {}
  std::optional<PossibleOperand> next();  // in rising order

 private:
  Bytes code_;
  uint64_t address_;
  size_t searched_ = 0;
};

// The 64-bit constant that the instruction puts into a register, if it is one that does.
std::optional<uint64_t> wide_constant(Bytes instruction);

// Whether it is a call of the next instruction, by which code can learn its own address.
bool pushes_own_address(Bytes instruction);

// Some linkers fill the gaps between functions with zeros. This counts those from `at` on, unless
// they may be code.
size_t zero_padding_size(Bytes gap, size_t at);

}  // namespace omos::arch
