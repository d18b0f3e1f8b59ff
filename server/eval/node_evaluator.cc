// The meaning of each node of the m-graph.
#include "server/eval/node_evaluator.h"

#include <algorithm>

#include "base/text.h"
#include "server/eval/arguments.h"
#include "server/eval/generate.h"
#include "server/eval/pattern.h"
#include "server/eval/plugin_slots.h"
#include "server/eval/private_names.h"
#include "server/eval/records.h"
#include "server/eval/runtime_libraries.h"

namespace omos::modules {
namespace {

// Gives a variable another value until the end of the scope.
template <typename T>
class Assignment {
 public:
  Assignment(T& variable, T value)
      : variable_(variable), old_(std::exchange(variable, std::move(value))) {}
  Assignment(const Assignment&) = delete;
  Assignment& operator=(const Assignment&) = delete;
  ~Assignment() { variable_ = std::move(old_); }

 private:
  T& variable_;
  T old_;
};

// Puts `replacement` where the library `old` stands in `module`.
void replace_library(Module& module, const Part& old, Module replacement, const Node& within) {
  const auto place = std::find_if(module.parts.begin(), module.parts.end(),
                                  [&](const Part& part) { return part.unit == old.unit; });
  const Part* found = heir_of(old, replacement, module);
  if (found == nullptr) {
    module.parts.erase(place);
  } else {
    const auto heir = replacement.parts.begin() + (found - replacement.parts.data());
    heir->named = old.named;
    if (heir->unit != old.unit)
      heir->replaces = old.replaces.empty() ? old.unit->real_path : old.replaces;
    *place = std::move(*heir);
    replacement.parts.erase(heir);
  }
  merge_into(module, std::move(replacement), within);
}

bool has_use_for(const Module& module, const Module& offered) {
  Module named = offered;
  std::erase_if(named.parts, [](const Part& part) { return !part.named; });
  const std::set<std::string> names = named.defined_names();
  const auto is_offered = [&](const Alias& alias) { return names.contains(alias.name); };
  for (const Part& part : module.parts)
    for (const auto& [symbol, facts] : part.unit->symbols())
      if (const Binding binding = part.binding(symbol);
          names.contains(binding.reference) || std::ranges::any_of(binding.names, is_offered))
        return true;
  return false;
}

// Whether the node is a "lib-constrained", or a placement around one.
bool links_a_library(const Node& node) {
  if (node.op == Op::specialize && node.text_at(0) == "lib-constrained") return true;
  return (node.op == Op::blueprint || node.op == Op::constrain || node.op == Op::specialize) &&
         links_a_library(*node.operands.back());
}

// Not what operators generate, nor the support code of the installed blueprints.
bool is_users_code(const Node& origin) {
  static const std::string installed = installation_folder() + "/share/omos/";
  if (origin.op != Op::source && origin.op != Op::pass) return false;
  const Node& code = *origin.operands[origin.op == Op::source ? 1 : 0];
  return !code.inclusion->path.starts_with(installed) && !code.path.starts_with(installed);
}

}  // namespace

Module NodeEvaluator::evaluate(const Node& node) {
  cache_.plan(node);
  ValueKey key{.node = node.key, .surroundings = surroundings_};
  for (const uint64_t number : node.free_its) key.its.push_back(its_.at(number).serial);

  NodeValue value;
  if (const NodeValue* known = cache_.find(key)) {
    // Each use of an object is an instance of its own, with its own hidden functions and variables.
    value = *known;
    renumber_objects(value.module, [this] { return new_private_number(); });
  } else {
    const Assignment making(in_the_making_, &value);
    const Assignment applying(applying_, &node);
    value.module = apply(node);
    if (cache_.keeps(node)) cache_.add(std::move(key), value);
  }
  if (in_the_making_ != nullptr) {
    in_the_making_->depends_on_surroundings |= value.depends_on_surroundings;
    in_the_making_->repeats = std::max(in_the_making_->repeats, value.repeats);
  }
  if (applying_ == nullptr || links_a_library(*applying_))
    add_runtime_libraries(value.module, store_, *evaluation_.inputs);
  return std::move(value.module);
}

Surroundings NodeEvaluator::surroundings() {
  in_the_making_->depends_on_surroundings = true;
  return surroundings_;
}

void NodeEvaluator::count_repeats(size_t times, const Node& cause) {
  size_t& repeats = in_the_making_->repeats;
  if (times > 1 && repeats > 1 && repeats * times > max_repeats)
    fail_at(cause.where,
            fmt::format(
                "with the operators inside it, this counts as using an operand more than {} times",
                max_repeats),
            "nest fewer of them, or narrow the patterns of within");
  repeats *= times;
}

Module NodeEvaluator::apply(const Node& node) {
  switch (node.op) {
    case Op::file:
      return store_.open(node.path, node);
    case Op::blueprint:
      return evaluate(*node.operands[0]);
    case Op::it:
      return {{it(node.number)}};
    case Op::list:
    case Op::merge:
      return merge(node);
    case Op::override:
      return override(node);
    case Op::initializers:
      return initializers(node);
    case Op::source:
      return source(node);
    case Op::stubs:
      return stubs(node);
    case Op::within:
      return within(node);
    case Op::library:
      return library(node);
    case Op::constrain:
      return constrain(node);
    case Op::specialize:
      return specialize(node);
    case Op::freeze:
    case Op::restrict:
    case Op::project:
    case Op::hide:
    case Op::show:
    case Op::copy_as:
    case Op::rename:
    case Op::rename_defs:
    case Op::rename_refs:
      return change_symbols(node);
    default:
      throw std::logic_error(fmt::format("{} has no meaning here", operator_name(node.op)));
  }
}

Module NodeEvaluator::evaluate_whole(const Node& node) {
  Module module = evaluate(node);
  store_.add_needed(module);
  // An `it` is one file alone, even if that is the executable.
  if (!holds_plugin(module) && node.free_its.empty() && module.executable() != nullptr)
    start_recipe(module, node);
  return module;
}

void NodeEvaluator::warn(const Location& where, std::string_view message) {
  std::string warning(message);
  if (where.source) warning.insert(0, where.describe() + ": ");
  if (warned_.insert(warning).second) warnings_.push_back(std::move(warning));
}

void NodeEvaluator::warn_unmatched(const Node& node, std::string_view subject,
                                   const Module& operand) {
  const bool reaches_plugins = !surroundings_.makes_ordinary_file && !is_complement(node) &&
                               (node.op != Op::within || !leaves_it_unchanged(*node.operands[1])) &&
                               opens_plugins(operand);
  warn(node.operands[0]->where,
       fmt::format("{}: the pattern {} matches no {}{}", operator_name(node.op),
                   string_literal(node.text_at(0)), subject,
                   reaches_plugins ? "; it will still apply to plugins" : ""));
}

Module NodeEvaluator::with_plugin_slots(Module module, const Node& merge) {
  std::vector<PluginSlot> slots = wanted_slots(module, merge);
  if (!slots.empty() && !surroundings().makes_ordinary_file)
    add_slots(module, std::move(slots), merge, *this);
  return module;
}

Module NodeEvaluator::merge(const Node& node) {
  if (node.operands.size() == 1) return evaluate(*node.operands[0]);
  Merger merger;
  for (const NodePtr& operand : node.operands) merger.add(evaluate_whole(*operand), node);
  return with_plugin_slots(std::move(merger).finish(), node);
}

Module NodeEvaluator::evaluate_to_change(const Node& node) {
  const Assignment changing(surroundings_.changes_symbols, true);
  Module module = evaluate_whole(node);
  if (!holds_plugin(module) && node.free_its.empty() && links_to_dynamic_program(module))
    start_recipe(module, node);
  return module;
}

Module NodeEvaluator::library_implementation(const Node& node) {
  const Assignment linking(surroundings_.makes_ordinary_file, true);
  const Assignment<const Node*> outermost(applying_, nullptr);
  return evaluate_whole(node);
}

Module NodeEvaluator::override(const Node& node) {
  Module loser = evaluate_to_change(*node.operands[0]);
  refuse_duplicates(loser, node.operands[0]->where);
  const size_t earlier_warnings = warnings_.size();
  Module winner = evaluate_whole(*node.operands[1]);
  if (warnings_.size() == earlier_warnings && !has_use_for(loser, winner))
    warn(node.where,
         "override: the first operand neither exports nor asks for anything that the second "
         "defines");
  return with_plugin_slots(overridden(std::move(loser), std::move(winner), node), node);
}

Module NodeEvaluator::change_symbols(const Node& node) {
  Module module = evaluate_to_change(*node.operands.back());
  if (!apply_operator(module, node, new_private_number())) warn_unmatched(node, "symbol", module);
  return module;
}

Module NodeEvaluator::compiled_all(const std::vector<Compilation>& compilations,
                                   const Node& origin) {
  std::vector<CompilerWarning> ignored;
  const std::vector<CompiledObject> objects = compile_all(
      compilations, evaluation_, evaluation_.memo != nullptr ? *evaluation_.memo : own_memo_,
      is_users_code(origin) ? compiler_warnings_ : ignored);
  Module module;
  for (const CompiledObject& object : objects) {
    const std::string& notes = object.coverage_notes;
    if (!notes.empty() && covered_objects_.emplace(notes, object.path).first->second != object.path)
      fail_at(origin.where, "two different objects would share " + notes,
              "compile a source for coverage with one set of flags, and name no other alike");
    // The object is no input: the store may be emptied without making an image stale.
    compiled_objects_.push_back(object.path);
    module.parts.push_back(
        {.unit = std::make_shared<Unit>(object.kind, object.path, object.path), .origin = &origin});
  }
  return module;
}

Module NodeEvaluator::compiled(const Compilation& compilation, const Node& origin) {
  return compiled_all({compilation}, origin);
}

Module NodeEvaluator::initializers(const Node& node) {
  if (node.operands.size() == 1) return evaluate(*node.operands[0]);
  Module module = evaluate_whole(*node.operands[1]);
  const std::string text = defer_initializers(node, module, new_private_number());
  merge_into(module, compiled({.language = "c", .text = text, .where = node.where}, node), node);
  return module;
}

Module NodeEvaluator::source(const Node& node) {
  const std::vector<Compilation> compilations = compilations_of(node);
  if (compilations.empty()) return {};
  Module module = compiled_all(compilations, node);
  const std::set<std::string> runtime_libraries = runtime_libraries_for(compilations[0].flags);
  for (size_t i = 0; i < compilations.size(); ++i) {
    Unit& unit = *module.parts[i].unit;
    unit.runtime_libraries = runtime_libraries;
    if (node.operands[1]->op == Op::list) unit.listed_source = compilations[i].path;
  }
  return module;
}

Module NodeEvaluator::compiled_stubs(const std::string& assembly, const Node& stubs) {
  return compiled({.language = "plain-asm", .text = assembly, .where = stubs.where}, stubs);
}

Module NodeEvaluator::stubs(const Node& node) {
  const Module operand = evaluate_to_change(*node.operands[2]);
  const std::string text = generate_stubs(node, operand);
  if (text.empty()) warn_unmatched(node, "function", operand);
  Module module = compiled_stubs(text, node);
  module.plugins = operand.plugins;
  add_step(module, {.kind = RecipeStep::Kind::stubs, .node = &node});
  return module;
}

Module NodeEvaluator::replacement_for(const Part& file, const Node& within) {
  const Assignment binding(its_[within.number], BoundIt{file, ++it_count_});
  its_[within.number].part.named = true;
  return evaluate_whole(*within.operands[1]);
}

Module NodeEvaluator::within(const Node& node) {
  Module module = evaluate_to_change(*node.operands[2]);
  const Pattern pattern(*node.operands[0]);
  std::vector<std::shared_ptr<Unit>> chosen;
  for (const Part& part : module.parts)
    if (!part.unit->is_object() && pattern.matches(part.unit->soname()))
      chosen.push_back(part.unit);
  if (chosen.empty()) warn_unmatched(node, "library", module);
  if (holds_plugin(module) && node.free_its.empty() && !leaves_it_unchanged(*node.operands[1]))
    add_step(module, {.kind = RecipeStep::Kind::within, .node = &node});
  size_t& repeats = in_the_making_->repeats;
  size_t most_repeats = repeats;
  for (const std::shared_ptr<Unit>& unit : chosen) {
    const Part old = *module.find(*unit);
    repeats = 1;
    Module replacement = replacement_for(old, node);
    count_repeats(chosen.size(), node);
    most_repeats = std::max(most_repeats, repeats);
    replace_library(module, old, std::move(replacement), node);
  }
  repeats = most_repeats;
  for (Part& part : module.parts) part.may_lack_a_library |= !chosen.empty();
  return module;
}

Module NodeEvaluator::library(const Node& node) {
  const auto path = find_library(node.text_at(0), LibrarySearch{.log = evaluation_.inputs});
  if (!path)
    fail_at(node.operands[0]->where, fmt::format("cannot find the library -l{}", node.text_at(0)),
            "install its package, or name its file", Status::not_found);
  return store_.open(*path, node);
}

Part& constrained_part(Module& module, const Node& node) {
  if (module.parts.empty()) fail_at(node.where, "there is nothing to constrain", "name a module");
  auto part = std::find_if(module.parts.begin(), module.parts.end(), [](const Part& other) {
    return other.unit->kind == FileKind::executable;
  });
  if (part == module.parts.end())
    part = std::find_if(module.parts.begin(), part,
                        [](const Part& other) { return other.unit->is_object(); });
  if (part == module.parts.end()) part = module.parts.begin();
  if (!part->constraints) part->constraints.emplace();
  return *part;
}

Module NodeEvaluator::constrain(const Node& node) {
  Module module = evaluate(*node.operands[1]);
  add_constraints(*node.operands[0], *constrained_part(module, node).constraints);
  return module;
}

Module NodeEvaluator::specialize(const Node& node) {
  check_specialization(node);
  if (node.text_at(0) == "lib-dynamic-impl") return library_implementation(*node.operands.back());
  Module module = evaluate(*node.operands.back());
  if (node.text_at(0) == "verified")
    verified_ = true;
  else if (node.text_at(0) == "reorder")
    reorder_objects(node, module, *this);
  else if (node.text_at(0) == "monitor")
    merge_into(
        module,
        compiled({.language = "c", .text = monitor_objects(node, module), .where = node.where},
                 node),
        node);
  else
    for (Part& part : module.parts) part.specializations.insert(node.text_at(0));
  return module;
}

}  // namespace omos::modules
