// Takes the steps of a plugin recipe for one plugin.
#pragma once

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

// `evaluator` is the one that recorded the recipe. The plugin's definitions of the `exempt` names
// keep those names.
PluginValue replay(const PluginRecipe& recipe, const Part& plugin,
                   const std::set<std::string>& exempt, const Module& image,
                   NodeEvaluator& evaluator);

// Takes only the steps that change names, and so compiles nothing.
Module replay_names(const PluginRecipe& recipe, const Part& plugin);

}  // namespace omos::modules
