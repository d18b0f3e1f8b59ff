// Decides whether a library's data can move away from its code, and what must change if it does.
#pragma once

#include <string>

#include "server/passes/split/references.h"

namespace omos {

struct SplitAnalysis {
  std::string refusal;  // why the library must stay whole; empty if it need not
  Cut cut;
  std::vector<Reference> references;  // sorted, each once
};

// Trusts the linker's record where there is one, and decodes the code otherwise. The result is kept
// by content in `derived_folder`, unless that is empty.
SplitAnalysis analyse_for_split(const ElfModule& elf, const std::string& derived_folder);

}  // namespace omos
