// What a module's operators will do to a plugin, which is any library that the program loads after
// start-up. No plugin is known while a blueprint is evaluated, so an operator whose operand holds
// the program records a step, and plugin_replay.h takes the steps once there is a plugin.
//
// The value of a step is a module too: the plugin, the stubs that were made for it, or both.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/eval/module.h"

namespace omos::modules {

// A function that the image refers to and only a plugin can define. See plugin_slots.h.
struct PluginSlot {
  std::string name;       // such as __real_open
  std::string made_from;  // the plugin's own name for it, such as open
};

struct RecipeStep {
  enum class Kind { plugin, change_symbols, stubs, merge, override, within, renumber, fill_slots };

  Kind kind = Kind::plugin;
  const Node* node = nullptr;  // the operator
  std::vector<PluginRecipe> operands;
  size_t number = 0;                     // of the private names that the operator made
  std::set<std::string> frozen;          // the image's definitions that it gave such names
  std::map<size_t, size_t> new_numbers;  // for Kind::renumber
  std::vector<PluginSlot> slots;         // for Kind::fill_slots
  bool holds_plugin = false;             // and not just stubs; set by add_step
};

// Makes `step` the module's last one. Does nothing to a module that has no recipe.
void add_step(Module& module, RecipeStep step);
// For Kind::merge and Kind::override. Either recipe may be null.
PluginRecipe joined(RecipeStep::Kind kind, const Node& node, PluginRecipe first,
                    PluginRecipe second);
// Says that the module is a program, so that operators on it reach its plugins.
void start_recipe(Module& module, const Node& node);

inline bool holds_plugin(const Module& module) {
  return module.plugins != nullptr && module.plugins->holds_plugin;
}
// Each step once.
std::vector<const RecipeStep*> steps_of(const PluginRecipe& recipe);

// Whether its objects make a program with the shared C library.
bool links_to_dynamic_program(const Module& module);
// Whether it holds a program that asks for plugins itself, and does not leave them to ld.so.
bool opens_plugins(const Module& module);
// Whether the X of (within RE X M) only says how `it` is to be loaded.
bool leaves_it_unchanged(const Node& replacement);

}  // namespace omos::modules
