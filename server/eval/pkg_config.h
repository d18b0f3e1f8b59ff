// Asks pkg-config about packages, and remembers its answers in the store of derived files.
#pragma once

#include <string>
#include <vector>

#include "server/blueprint/graph.h"
#include "server/eval/evaluation.h"

namespace omos::modules {

// For an Op::pkg_config, the paths of the libraries. For an Op::pkg_config_flags, the flags.
std::vector<std::string> ask_pkg_config(const Node& call, const Evaluation& evaluation);

}  // namespace omos::modules
