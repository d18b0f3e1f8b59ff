// Lets the image call a function that only a plugin defines. In
//
//   (interpose "^sqlite3_open$" wrapper.c python)
//
// the wrapper calls __real_sqlite3_open, a name that the operators will give to a plugin's function
// and to none of the image's. The image gets a stub of that name, which jumps through a slot. A
// plugin that has the function fills the slot while it is loaded.
#pragma once

#include "server/eval/node_evaluator.h"
#include "server/eval/plugin_recipe.h"

namespace omos::modules {

// The module's undefined references that are such names.
std::vector<PluginSlot> wanted_slots(const Module& module, const Node& merge);
// Adds their stubs to the image's module, and a step to its recipe.
void add_slots(Module& module, std::vector<PluginSlot> slots, const Node& merge,
               NodeEvaluator& evaluator);
// Takes that step for a plugin's module.
Module with_slot_filler(Module module, const RecipeStep& step, NodeEvaluator& evaluator);

// The plugins' own names for the functions of all the recipe's slots.
std::set<std::string> awaited_names(const PluginRecipe& recipe);

}  // namespace omos::modules
