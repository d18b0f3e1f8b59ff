// Applies a blueprint's operators to one plugin: a library that the program loads after start-up.
#pragma once

#include <string>
#include <vector>

#include "server/eval/evaluation.h"

namespace omos {

struct PluginView {
  std::string file;  // in the derived store; empty if nothing changes
  std::vector<std::string> warnings;
};

// The file that ld.so must be given in place of `plugin_path`. Both paths are absolute. Each
// derived file that it needs is noted among the evaluation's inputs. Throws Error, also if the
// blueprint no longer gives the running image's Program::graph_digest, or its start.
PluginView evaluate_plugin_view(const std::string& blueprint_file, const std::string& plugin_path,
                                const std::string& graph_digest, const Evaluation& evaluation);

}  // namespace omos
