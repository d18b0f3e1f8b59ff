// The branches of a module that go through its GOT, by a PLT entry or by themselves.
#pragma once

#include <string>
#include <vector>

#include "server/elf/branch_sites.h"

namespace omos {

// Virtual addresses of the module's file.
struct CallSite {
  uint64_t address = 0;
  uint64_t size = 0;
  uint64_t slot = 0;

  bool operator==(const CallSite&) const = default;
};

struct CallSites {
  std::vector<CallSite> sites;
  uint64_t unproven = 0;
};

// The result for a large module is kept in `derived_folder`, by content, unless that is empty.
CallSites find_call_sites(const ElfModule& module, const std::string& derived_folder,
                          arch::Decoder& decoder);

}  // namespace omos
