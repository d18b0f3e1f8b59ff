// Finds where x86-64 instructions end, with capstone.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "base/bytes.h"

struct cs_insn;

namespace omos::x86_64 {

struct Instruction {
  uint8_t size = 0;        // 0 if the bytes are no instruction
  uint8_t rip_offset = 0;  // where the displacement of a RIP-relative operand is, or 0

  bool operator==(const Instruction&) const = default;
};

// An instruction's size follows from its head: the prefixes, opcode, ModRM and SIB. A hundred
// megabytes of code have few different heads, so capstone is asked about each only once.
class Decoder {
 public:
  Decoder();
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder();

  Instruction decode(Bytes code);
  Instruction decode_afresh(Bytes code);  // always asks capstone

 private:
  void remember(Bytes head, Instruction instruction);

  size_t handle_ = 0;
  cs_insn* last_ = nullptr;
  // A trie of heads. An edge is 0 if unknown, the index of a node, or a packed Instruction.
  std::vector<std::array<uint16_t, 256>> heads_;
};

}  // namespace omos::x86_64
