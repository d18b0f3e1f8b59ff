// What an evaluation takes from its surroundings: variables, namespace roots, the derived folder.
#pragma once

#include <string>
#include <string_view>

#include "server/blueprint/graph.h"
#include "server/eval/evaluation.h"

namespace omos::modules {

// An XDG folder; empty if the user has none.
std::string user_folder(const char* variable, std::string_view under_home);
std::string variable_of(const Evaluation& evaluation, std::string_view name);  // empty if unset
Namespace namespace_of(const Evaluation& evaluation);
bool has_relative_root(const Evaluation& evaluation);  // in OMOS_PATH
NodePtr graph_of(const std::string& file, const Evaluation& evaluation);

// `text` stands in for `file`. `wrapper`, unless it is empty, is a blueprint whose $1 that is.
NodePtr graph_of_text(const std::string& file, std::string_view text, std::string_view wrapper,
                      const Evaluation& evaluation);
std::string installation_prefix();

}  // namespace omos::modules
