// Records the steps of a plugin recipe.
#include "server/eval/plugin_recipe.h"

#include <algorithm>

namespace omos::modules {
namespace {

PluginRecipe finished(RecipeStep step) {
  step.holds_plugin = step.kind == RecipeStep::Kind::plugin ||
                      (step.kind != RecipeStep::Kind::stubs &&
                       std::ranges::any_of(step.operands, &RecipeStep::holds_plugin));
  return std::make_shared<const RecipeStep>(std::move(step));
}

const SymbolFacts* facts_of(const Part& part, const std::string& symbol) {
  const auto found = part.unit->symbols().find(symbol);
  return found == part.unit->symbols().end() ? nullptr : &found->second;
}

}  // namespace

void add_step(Module& module, RecipeStep step) {
  if (module.plugins == nullptr) return;
  step.operands = {std::move(module.plugins)};
  module.plugins = finished(std::move(step));
}

PluginRecipe joined(RecipeStep::Kind kind, const Node& node, PluginRecipe first,
                    PluginRecipe second) {
  if (first == nullptr) return second;
  if (second == nullptr || (second == first && kind == RecipeStep::Kind::merge)) return first;
  return finished({.kind = kind, .node = &node, .operands = {std::move(first), std::move(second)}});
}

void start_recipe(Module& module, const Node& node) {
  module.plugins = joined(RecipeStep::Kind::merge, node, std::move(module.plugins),
                          finished({.kind = RecipeStep::Kind::plugin, .node = &node}));
}

std::vector<const RecipeStep*> steps_of(const PluginRecipe& recipe) {
  if (recipe == nullptr) return {};
  std::vector<const RecipeStep*> steps{recipe.get()};
  std::set<const RecipeStep*> seen;
  for (size_t next = 0; next < steps.size(); ++next)
    for (const PluginRecipe& operand : steps[next]->operands)
      if (seen.insert(operand.get()).second) steps.push_back(operand.get());
  return steps;
}

bool links_to_dynamic_program(const Module& module) {
  const auto is_shared_libc = [](const Part& part) {
    return part.unit->is_stock() && part.unit->is_c_library();
  };
  const auto starts_program = [](const Part& part) {
    return !part.unit->is_stock() &&
           (part.binding("main").shows("main") || part.binding("_start").shows("_start"));
  };
  return std::ranges::any_of(module.parts, is_shared_libc) &&
         std::ranges::any_of(module.parts, starts_program);
}

bool opens_plugins(const Module& module) {
  return holds_plugin(module) && std::ranges::any_of(module.parts, [](const Part& part) {
           const auto imports = [&](const std::string& name) {
             const SymbolFacts* facts = facts_of(part, name);
             return facts != nullptr && !facts->defined;
           };
           return !part.specializations.contains("no-plugins") &&
                  (imports("dlopen") || imports("dlmopen"));
         });
}

bool leaves_it_unchanged(const Node& replacement) {
  const Op op = replacement.op;
  const bool only_loads = op == Op::blueprint || op == Op::constrain ||
                          (op == Op::specialize && replacement.text_at(0) != "verified");
  return only_loads ? leaves_it_unchanged(*replacement.operands.back()) : op == Op::it;
}

}  // namespace omos::modules
