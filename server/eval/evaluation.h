// What an evaluation is given, besides the blueprint.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/inputs.h"
#include "base/variables.h"

namespace omos {

class CompilationMemo;

struct Evaluation {
  std::string working_folder;
  std::vector<std::string> variables;  // NAME=VALUE: OMOS_PATH, LD_LIBRARY_PATH and the like
  std::string derived_folder;          // of the store in cache/derived.h
  InputLog* inputs = nullptr;
  // May be empty. Called while compilers run, at least four times a second, with text that reads
  // after "while", such as "compiling, 12 of 100 files done".
  std::function<void(std::string_view stage)> progress = nullptr;
  CompilationMemo* memo = nullptr;    // for several evaluations with these same `inputs`
  bool writes_coverage_notes = true;  // beside the sources; false if nothing will be run

  // Empty if it is unset.
  std::string variable(std::string_view name) const {
    return value_in(variables, name).value_or("");
  }
};

}  // namespace omos
