// Evaluates a blueprint to shared libraries that a running program can give to dlopen.
#pragma once

#include <string>
#include <vector>

#include "server/emit/program.h"

namespace omos {

struct Loadable {
  std::vector<std::string> files;  // to be opened in order; the last is the blueprint's
  std::vector<std::string> warnings;
};

// Whether the request comes from libomos: proto/pseudo_variables.h.
bool asks_for_loadable(const Evaluation& evaluation);
// `file` is where the blueprint's text is taken to lie. Throws Error.
Loadable evaluate_loadable(const std::string& file, const Evaluation& evaluation);

}  // namespace omos
