// Each step does to the plugin's module what its operator did to the image's, under the same
// private number, so that the names of the two fit together.
#include "server/eval/plugin_replay.h"

#include <algorithm>

#include "server/eval/generate.h"
#include "server/eval/pattern.h"
#include "server/eval/plugin_recipe.h"
#include "server/eval/plugin_slots.h"
#include "server/eval/private_names.h"

namespace omos::modules {
namespace {

using Kind = RecipeStep::Kind;

// While the steps are taken, an exempt definition has a private name, which no pattern matches. No
// operator has this number.
constexpr size_t exempt_number = 0;

void set_exempt_names_aside(Part& library, const std::set<std::string>& exempt) {
  for (const auto& [symbol, facts] : library.unit->symbols()) {
    if (!facts.defined || !exempt.contains(symbol)) continue;
    Binding binding = library.binding(symbol);
    std::ranges::replace(binding.names, Alias{symbol}, Alias{private_name(symbol, exempt_number)});
    library.changes[symbol] = std::move(binding);
  }
}

void restore_exempt_names(Part& library) {
  for (auto& [symbol, binding] : library.changes)
    std::ranges::replace(binding.names, Alias{private_name(symbol, exempt_number)}, Alias{symbol});
}

// The operators' own objects stay bound to the image's definitions that were frozen or hidden, and
// so do a plugin's uses of a function that the image took over from it. Its other references see
// the result.
void follow_frozen_names(Module& module, const RecipeStep& step) {
  if (step.frozen.empty()) return;
  const std::set<std::string> own = module.defined_names();
  for (Part& part : module.parts) {
    for (const auto& [symbol, facts] : part.unit->symbols()) {
      Binding binding = part.binding(symbol);
      const bool sees_result =
          part.unit->is_stock() &&
          (!facts.defined || binding.shows(private_name(symbol, exempt_number)));
      if (sees_result || !step.frozen.contains(binding.reference) ||
          own.contains(binding.reference))
        continue;
      binding.reference = private_name(binding.reference, step.number);
      part.changes[symbol] = std::move(binding);
    }
  }
}

class NameReplay {
 public:
  explicit NameReplay(Part plugin) : plugin_(std::move(plugin)) {}
  NameReplay(const NameReplay&) = delete;
  NameReplay& operator=(const NameReplay&) = delete;
  virtual ~NameReplay() = default;

  const Module& value_of(const PluginRecipe& recipe) {
    if (const auto known = values_.find(recipe.get()); known != values_.end()) return known->second;
    return values_.emplace(recipe.get(), take(*recipe)).first->second;
  }

 protected:
  // For the steps that make objects.
  virtual Module make(const RecipeStep& step, Module operand) {
    return step.kind == Kind::stubs ? Module{} : std::move(operand);
  }

 private:
  Module take(const RecipeStep& step) {
    if (step.kind == Kind::plugin) return {{plugin_}};
    Module module = value_of(step.operands[0]);
    switch (step.kind) {
      case Kind::change_symbols:
        if (!is_complement(*step.node)) apply_operator(module, *step.node, step.number);
        follow_frozen_names(module, step);
        return module;
      case Kind::merge:
        merge_into(module, value_of(step.operands[1]), *step.node);
        return module;
      case Kind::override:
        return overridden(std::move(module), value_of(step.operands[1]), *step.node);
      case Kind::renumber:
        change_numbers(module, step.new_numbers);
        return module;
      default:
        return make(step, std::move(module));
    }
  }

  Part plugin_;
  std::map<const RecipeStep*, Module> values_;
};

class Replay : public NameReplay {
 public:
  Replay(Part plugin, const std::set<std::string>& exempt, const Module& image,
         NodeEvaluator& evaluator)
      : NameReplay(std::move(plugin)), exempt_(exempt), image_(image), evaluator_(evaluator) {}

  std::vector<Part> needed;

 private:
  Module make(const RecipeStep& step, Module operand) override {
    if (step.kind == Kind::within) return within(*step.node, std::move(operand));
    if (step.kind == Kind::fill_slots)
      return with_slot_filler(std::move(operand), step, evaluator_);
    const std::string text = generate_stubs(*step.node, operand);
    return text.empty() ? Module{} : evaluator_.compiled_stubs(text, *step.node);
  }

  Module within(const Node& node, Module module) {
    const Pattern pattern(*node.operands[0]);
    const auto is_chosen = [&](const Part& part) {
      return part.unit->is_stock() && pattern.matches(part.unit->soname());
    };
    if (std::ranges::none_of(module.parts, is_chosen)) return module;
    const Part old = take_stock_part(module).value_or(Part{});
    Module replacement = evaluator_.replacement_for(old, node);
    const Part* heir = heir_of(old, replacement, image_);
    Module kept;
    for (Part& part : replacement.parts) {
      if (&part == heir) set_exempt_names_aside(part, exempt_);
      if (&part == heir || !part.unit->is_stock()) {
        kept.parts.push_back(std::move(part));
      } else if (!part.changes.empty() || part.unit->kind == FileKind::executable) {
        fail_at(node.where,
                fmt::format("this would change {} together with the plugin {}", part.label(),
                            old.label()),
                "give that file a within of its own");
      } else if (part.named && !part.optional) {
        needed.push_back(std::move(part));
      }
    }
    merge_into(module, std::move(kept), node);
    return module;
  }

  const std::set<std::string>& exempt_;
  const Module& image_;
  NodeEvaluator& evaluator_;
};

}  // namespace

PluginValue replay(const Part& plugin, const std::set<std::string>& exempt, const Module& image,
                   NodeEvaluator& evaluator) {
  Part start = plugin;
  set_exempt_names_aside(start, exempt);
  Replay steps(std::move(start), exempt, image, evaluator);
  Module module = steps.value_of(image.plugins);
  for (Part& part : module.parts)
    if (part.unit->is_stock()) restore_exempt_names(part);
  return {std::move(module), std::move(steps.needed)};
}

std::optional<Part> take_stock_part(Module& module) {
  const auto place =
      std::ranges::find_if(module.parts, [](const Part& part) { return part.unit->is_stock(); });
  if (place == module.parts.end()) return std::nullopt;
  Part part = std::move(*place);
  module.parts.erase(place);
  return part;
}

Module replay_names(const PluginRecipe& recipe, const Part& plugin) {
  return NameReplay(plugin).value_of(recipe);
}

}  // namespace omos::modules
