// Builds the m-graph for an evaluation, with the namespace roots that its variables name.
#pragma once

#include <string>
#include <string_view>

#include "server/blueprint/graph.h"
#include "server/eval/evaluation.h"

namespace omos::modules {

Namespace namespace_of(const Evaluation& evaluation);
bool has_relative_root(const Evaluation& evaluation);  // in OMOS_PATH
NodePtr graph_of(const std::string& file, const Evaluation& evaluation);

// `text` stands in for `file`. `wrapper`, unless it is empty, is a blueprint whose $1 that is.
NodePtr graph_of_text(const std::string& file, std::string_view text, std::string_view wrapper,
                      const Evaluation& evaluation);

}  // namespace omos::modules
