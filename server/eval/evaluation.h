// What an evaluation is given, besides the blueprint.
#pragma once

#include <string>
#include <vector>

#include "base/inputs.h"
#include "base/variables.h"

namespace omos {

struct Evaluation {
  std::string working_folder;
  std::vector<std::string> variables;  // NAME=VALUE: OMOS_PATH, LD_LIBRARY_PATH and the like
  std::string derived_folder;          // of the store in cache/derived.h
  InputLog* inputs = nullptr;

  // Empty if it is unset.
  std::string variable(std::string_view name) const {
    return value_in(variables, name).value_or("");
  }
};

}  // namespace omos
