// Takes the steps of a plugin recipe for one plugin.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/eval/node_evaluator.h"

namespace omos::modules {

struct PluginValue {
  // The objects that were made for the plugin, and at most one shared library: the plugin, or what
  // `within` put in its place.
  Module module;
  std::vector<Part> needed;  // further shared libraries that `within` named
};

// `evaluator` is the one that gave `image` and its recipe. The plugin's definitions of the `exempt`
// names keep those names.
PluginValue replay(const Part& plugin, const std::set<std::string>& exempt, const Module& image,
                   NodeEvaluator& evaluator);
// Removes the one shared library from such a value's module.
std::optional<Part> take_stock_part(Module& module);

// Takes only the steps that change names, and so compiles nothing.
Module replay_names(const PluginRecipe& recipe, const Part& plugin);

}  // namespace omos::modules
