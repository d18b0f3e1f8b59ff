// Tells whether two evaluations of a blueprint gave programs that the same plugin views fit.
#pragma once

#include <string>

#include "server/eval/node_evaluator.h"

namespace omos::modules {

// `evaluator` has evaluated `graph`, and nothing since.
std::string graph_digest(const Node& graph, const NodeEvaluator& evaluator);

}  // namespace omos::modules
