// Finds the calls and jumps in a stripped module that lead to given places.
#pragma once

#include <vector>

#include "server/arch/branches.h"
#include "server/arch/decoder.h"
#include "server/elf/elf_module.h"

namespace omos {

struct BranchSites {
  std::vector<arch::Branch> proven;  // by address
  uint64_t unproven = 0;  // bytes that look like such a branch, where code is not certain
};

// `targets` are virtual addresses of the module's file, in any order.
//
// A missed site is harmless, and a patched table is not. So a site counts only in a function that
// has an FDE and decodes from end to end, and only before any part of it that it reads as data.
BranchSites find_branch_sites(const ElfModule& module, arch::BranchTargets targets,
                              arch::Decoder& decoder);

}  // namespace omos
