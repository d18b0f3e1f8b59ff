// The instructions by which x86-64 code forms addresses.
#pragma once

#include <optional>

#include "base/bytes.h"

namespace omos::x86_64 {

constexpr int no_register = -1;  // the others are numbered as ModRM numbers them, 0 to 15
constexpr int register_count = 16;

// The register that a RIP-relative `lea` sets; no_register if the instruction is another one.
int lea_destination(Bytes instruction, uint8_t rip_offset);

// The operand of `movabs $imm64, %reg`.
std::optional<uint64_t> wide_constant(Bytes instruction);

// Where a RIP-relative operand would point if `code[at]` were its ModRM and no immediate followed,
// as an offset into `code`. An immediate adds up to longest_immediate.
std::optional<int64_t> possible_rip_target(Bytes code, size_t at);
constexpr uint64_t longest_immediate = 4;

// A constant that an instruction adds to registers: in a memory operand, or by `add`.
struct Displacement {
  int base = no_register;
  int index = no_register;
  int64_t value = 0;
};

class DisplacementReader {
 public:
  DisplacementReader();
  DisplacementReader(const DisplacementReader&) = delete;
  DisplacementReader& operator=(const DisplacementReader&) = delete;
  ~DisplacementReader();

  Displacement read(Bytes instruction) const;

 private:
  size_t handle_ = 0;
};

}  // namespace omos::x86_64
