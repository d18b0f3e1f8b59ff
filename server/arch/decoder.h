// Decodes instructions, with capstone.
#pragma once

#include <memory>

#include "base/bytes.h"

namespace omos::arch {

constexpr size_t max_instruction_size = 16;  // no machine's is longer

// General registers are numbered from 0, and no machine has more than this.
constexpr int max_registers = 32;
constexpr int no_register = -1;

struct Instruction {
  uint8_t size = 0;  // 0 if the bytes are no instruction
  // Where it holds the distance from itself to an operand, or 0. read_operand() says more.
  uint8_t operand_field = 0;

  bool has_relative_operand() const { return operand_field != 0; }
  bool operator==(const Instruction&) const = default;
};

// A constant that an instruction adds to registers, in a memory operand or as arithmetic.
struct Displacement {
  int base = no_register;
  int index = no_register;
  int64_t value = 0;
};

// Each function looks at the instruction that `code` starts with.
class Decoder {
 public:
  Decoder();
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder();

  // Fast enough for a hundred megabytes of code, since it remembers what capstone has said.
  Instruction decode(Bytes code);
  Instruction decode_afresh(Bytes code);  // always asks capstone

  // Only a constant that is wide enough to lead from one section to another.
  Displacement displacement(Bytes instruction);

  struct State;  // for the machine's own files
  State& state() { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

}  // namespace omos::arch
