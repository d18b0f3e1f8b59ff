// Finds the files on which the result of a compilation depends, those that are absent included.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "server/eval/compiler.h"

namespace omos::modules {

// What one run of the compiler tells about itself.
struct CompilerTrace {
  std::string source;
  std::vector<std::string> rules;  // the make rules of the preprocessor and of the assembler
  std::string verbose_output;      // of -v, in the C locale
};

struct CompilerInputs {
  std::set<std::string> files;        // that were read, or would have been if they were there
  std::set<std::string> programs;     // that the driver ran, such as cc1 and as
  bool includes_in_assembly = false;  // .incbin or .include may be used
};

CompilerInputs inputs_of(const Compilation& compilation, const CompilerTrace& trace);

}  // namespace omos::modules
