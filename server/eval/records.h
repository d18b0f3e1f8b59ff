// Records of which routines ran: "monitor" writes them and "reorder" reads them.
#pragma once

#include <string>

#include "server/eval/node_evaluator.h"

namespace omos::modules {

// Marks the module's objects, and returns the C text of the code that writes their record.
std::string monitor_objects(const Node& specialize, Module& module);

void reorder_objects(const Node& specialize, Module& module, NodeEvaluator& evaluator);

}  // namespace omos::modules
