// Finds the files on which the result of a compilation depends, those that are absent included.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "server/eval/compiler.h"

namespace omos::modules {

// What a compiler printed, in the C locale.
struct CompilerOutput {
  std::string search_path;  // the lines that -Wp,-v adds
  std::string diagnostics;  // all others
};

CompilerOutput separate_output(std::string_view output);

// What one run of the compiler tells about itself.
struct CompilerTrace {
  std::string source;
  std::vector<std::string> rules;  // the make rules of the preprocessor and of the assembler
  std::string search_path;
  std::string commands;  // what -### prints
  bool has_failed = false;
};

struct CompilerInputs {
  // Those that were read, or would have been if they were there. A folder that is missing stands
  // for all files under it.
  std::set<std::string> files;
  std::set<std::string> programs;     // that the driver ran, such as cc1 and as
  bool includes_in_assembly = false;  // .incbin or .include may be used

  std::vector<cache::Read> reads() const;
};

CompilerInputs inputs_of(const Compilation& compilation, const CompilerTrace& trace);

}  // namespace omos::modules
