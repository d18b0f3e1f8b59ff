// What a Decoder holds.
#pragma once

#include <capstone.h>

#include <array>
#include <vector>

#include "server/arch/decoder.h"

namespace omos::arch {

// An instruction's size follows from its head: the prefixes, opcode, ModRM and SIB. A hundred
// megabytes of code have few different heads, so capstone is asked about each only once.
struct Decoder::State {
  bool disassemble(Bytes code);  // into `last`; false if the bytes are no instruction
  void remember(Bytes head, Instruction instruction);

  csh handle = 0;
  cs_insn* last = nullptr;
  // A trie of heads. An edge is 0 if unknown, the index of a node, or a packed Instruction.
  std::vector<std::array<uint16_t, 256>> heads{1};
};

}  // namespace omos::arch
