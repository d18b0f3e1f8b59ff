// A plugin's companion: the shared library that holds the objects which operators made for that
// plugin, such as its stubs.
#pragma once

#include <string>

#include "server/emit/evaluator.h"

namespace omos::modules {

// Links the objects and archives of `objects` into the store, and returns the path. What they use
// of the image they reach through the global scope, unless that cannot export it.
std::string link_companion(Module objects, const Module& image, const Node& root,
                           Evaluator& evaluator);

bool is_companion(const std::string& path, const Evaluation& evaluation);

}  // namespace omos::modules
