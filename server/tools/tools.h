// The omosctl commands that evaluate blueprints without a daemon.
#pragma once

#include <string>
#include <vector>

namespace omos {

// `args` opens with the tool's name. Returns the exit status.
int run_blueprint_tool(const std::vector<std::string>& args);

}  // namespace omos
