// Decides whether a library's RELRO and data can move away from its code, and what must change if
// they do.
#pragma once

#include <string>

#include "server/passes/split/references.h"

namespace omos {

struct SplitAnalysis {
  std::string refusal;  // why the library must stay whole; empty if it need not
  std::string guess;    // why the references are not certain; empty if they are
  Cut cut;
  std::vector<Reference> references;  // sorted, each once
};

// The name of something other than a function that others can reach in the library, or nothing.
std::string exported_object(const ElfModule& elf);

// Trusts the linker's record where there is one, and decodes the code otherwise. The result is kept
// by content in `derived_folder`, unless that is empty.
SplitAnalysis analyse_for_split(const ElfModule& elf, const std::string& derived_folder);

}  // namespace omos
