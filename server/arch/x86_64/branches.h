// The encodings of x86-64 calls, jumps and PLT entries.
#pragma once

#include <optional>
#include <span>

#include "base/bytes.h"

namespace omos::x86_64 {

// A call or jump that ends in a 32-bit displacement from its own end.
struct Branch {
  uint64_t address = 0;
  uint64_t target = 0;  // if through_slot, the word that holds the destination
  uint8_t size = 0;
  bool through_slot = false;

  uint64_t end() const { return address + size; }
};

// The branch that `code`, at `address`, starts with. Other instructions give nothing, and so do
// short jumps and encodings that redirect() cannot rewrite.
std::optional<Branch> read_branch(Bytes code, uint64_t address);

// Makes `instruction`, which read_branch accepted, go straight to `destination`. It keeps its size,
// and a call its return address. False, with nothing changed, if that is over 2 GiB away.
bool redirect(std::span<uint8_t> instruction, uint64_t address, uint64_t destination);

// The GOT slot that a PLT entry at `address` jumps through, if `code` starts like one.
std::optional<uint64_t> plt_entry_slot(Bytes code, uint64_t address);

constexpr uint64_t trampoline_size = 8;
// Writes `jmp *slot(%rip)` for `address`.
void write_trampoline(std::span<uint8_t> code, uint64_t address, uint64_t slot);

}  // namespace omos::x86_64
