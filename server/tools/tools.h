// The omosctl commands that evaluate blueprints without a daemon.
#pragma once

#include <string>
#include <vector>

namespace omos {

// `args` opens with nm, graph, check, export, blueprints or explain-symbol. Returns the exit
// status.
int run_blueprint_tool(const std::vector<std::string>& args);

}  // namespace omos
