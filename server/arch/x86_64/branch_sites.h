// Finds the calls and jumps in a stripped module that lead to given places.
#pragma once

#include <vector>

#include "server/arch/x86_64/branches.h"
#include "server/arch/x86_64/decoder.h"
#include "server/elf/elf_module.h"

namespace omos::x86_64 {

// Virtual addresses of the module's file, in any order.
struct BranchTargets {
  std::vector<uint64_t> code;   // branched to: PLT entries or functions
  std::vector<uint64_t> slots;  // branched through: GOT slots
};

struct BranchSites {
  std::vector<Branch> proven;  // by address
  uint64_t unproven = 0;       // bytes that look like such a branch, where code is not certain
};

// A missed site is harmless, and a patched table is not. So a site counts only in a function that
// has an FDE and decodes from end to end, and only before any part of it that it reads as data.
BranchSites find_branch_sites(const ElfModule& module, BranchTargets targets, Decoder& decoder);

}  // namespace omos::x86_64
