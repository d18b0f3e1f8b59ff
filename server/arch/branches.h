// Reads and rewrites calls, jumps and PLT entries.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/bytes.h"

namespace omos::arch {

// A call or jump that can be given another destination in place.
struct Branch {
  uint64_t address = 0;
  uint64_t target = 0;  // if through_slot, the word that holds the destination
  uint8_t size = 0;
  bool through_slot = false;
  bool is_call = false;

  uint64_t end() const { return address + size; }
};

// The branch that `code`, at `address`, starts with. Other instructions give nothing, and so do
// branches that redirect() cannot rewrite.
std::optional<Branch> read_branch(Bytes code, uint64_t address);

// Makes `instruction`, which read_branch accepted, go straight to `destination`. It keeps its size,
// and a call its return address. False, with nothing changed, if that is out of its reach.
bool redirect(std::span<uint8_t> instruction, uint64_t address, uint64_t destination);

struct BranchTargets {
  std::vector<uint64_t> code;   // branched to: PLT entries or functions
  std::vector<uint64_t> slots;  // branched through: GOT slots
};

// Where each sequence of bytes ends that could be a branch to one of the sorted `targets`, in
// rising order. Nothing is decoded, so this is fast, and some may be data or parts of other
// instructions.
std::vector<uint64_t> possible_branch_ends(Bytes code, uint64_t address,
                                           const BranchTargets& targets);

// The GOT slot that a PLT entry at `address` jumps through, if `code` starts like one.
std::optional<uint64_t> plt_entry_slot(Bytes code, uint64_t address);
extern const uint64_t plt_entry_alignment;

// Fills `code`, at `address`, with a jump to wherever the word at `slot` points.
void write_trampoline(std::span<uint8_t> code, uint64_t address, uint64_t slot);
extern const uint64_t trampoline_size;  // a multiple of a slot's size

}  // namespace omos::arch
