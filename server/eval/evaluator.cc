// The meaning of each node of the m-graph.
#include "server/eval/evaluator.h"

#include <algorithm>

#include "base/text.h"
#include "server/eval/arguments.h"
#include "server/eval/generate.h"
#include "server/eval/pattern.h"
#include "server/eval/records.h"

namespace omos::modules {
namespace {

// Puts `replacement` where the library `old` stands in `module`.
void replace_library(Module& module, const Part& old, Module replacement, const Node& within) {
  const auto place = std::find_if(module.parts.begin(), module.parts.end(),
                                  [&](const Part& part) { return part.unit == old.unit; });
  const bool stays = replacement.find(*old.unit) != nullptr;
  const auto heir =
      std::find_if(replacement.parts.begin(), replacement.parts.end(), [&](const Part& part) {
        return stays ? part.unit == old.unit
                     : part.unit->kind == FileKind::shared_library &&
                           module.find(*part.unit) == nullptr;
      });
  if (heir == replacement.parts.end()) {
    module.parts.erase(place);
  } else {
    heir->named = old.named;
    if (!stays) heir->replaces = old.replaces.empty() ? old.unit->real_path : old.replaces;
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

}  // namespace

Module Evaluator::evaluate(const Node& node) {
  switch (node.op) {
    case Op::file:
      return store_.open(node.path, node);
    case Op::blueprint:
      return evaluate(*node.operands[0]);
    case Op::it:
      return {{its_.at(node.number)}};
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
    case Op::multiplex:
      return multiplex(node);
    case Op::pass:
      return plugin_pass(node);
    default:
      return change_view(node);
  }
}

Module Evaluator::evaluate_whole(const Node& node) {
  Module module = evaluate(node);
  store_.add_needed(module);
  return module;
}

void Evaluator::warn(const Location& where, std::string_view message) {
  std::string warning(message);
  if (where.source) warning.insert(0, where.describe() + ": ");
  if (warned_.insert(warning).second) warnings_.push_back(std::move(warning));
}

void Evaluator::warn_unmatched(const Node& node, std::string_view subject) {
  warn(node.operands[0]->where,
       fmt::format("{}: the pattern {} matches no {}", operator_name(node.op),
                   string_literal(node.text_at(0)), subject));
}

Module Evaluator::merge(const Node& node) {
  if (node.operands.size() == 1) return evaluate(*node.operands[0]);
  Merger merger;
  for (const NodePtr& operand : node.operands) merger.add(evaluate_whole(*operand), node);
  return std::move(merger).finish();
}

Module Evaluator::evaluate_to_change(const Node& node) {
  const bool outer = std::exchange(will_be_changed_, true);
  Module module = evaluate_whole(node);
  will_be_changed_ = outer;
  return module;
}

// One of `times` evaluations. Nested ones multiply, which the graph does not show.
Module Evaluator::evaluate_repeatedly(const Node& node, size_t times, const Node& cause) {
  if (repeats_ > 1 && repeats_ * times > max_repeats)
    fail_at(
        cause.where,
        fmt::format("with the operators around it, this evaluates its operand more than {} times",
                    max_repeats),
        "nest fewer of them, or narrow the patterns of within");
  const size_t outer = std::exchange(repeats_, repeats_ * times);
  Module module = evaluate(node);
  repeats_ = outer;
  return module;
}

Module Evaluator::override(const Node& node) {
  Module loser = evaluate_to_change(*node.operands[0]);
  refuse_duplicates(loser, node.operands[0]->where);
  const size_t earlier_warnings = warnings_.size();
  Module winner = evaluate_whole(*node.operands[1]);
  if (warnings_.size() == earlier_warnings && !has_use_for(loser, winner))
    warn(node.where,
         "override: the first operand neither exports nor asks for anything that the second "
         "defines");
  return overridden(std::move(loser), std::move(winner), node);
}

Module Evaluator::change_view(const Node& node) {
  Module module = evaluate_to_change(*node.operands.back());
  if (!apply_operator(module, node, ++private_count_)) warn_unmatched(node, "symbol");
  return module;
}

Module Evaluator::compiled(const Compilation& compilation, const Node& origin) {
  // The object is no input: the derived folder may be emptied without making an image stale.
  const std::string path = compile(compilation, evaluation_);
  const FileKind kind = file_kind(MappedFile(path).bytes());
  return {{{.unit = std::make_shared<Unit>(kind, path, path), .origin = &origin}}};
}

Module Evaluator::initializers(const Node& node) {
  if (node.operands.size() == 1) return evaluate(*node.operands[0]);
  Module module = evaluate_whole(*node.operands[1]);
  const std::string text = defer_initializers(node, module, ++private_count_);
  merge_into(module, compiled({.language = "c", .text = text, .where = node.where}, node), node);
  return module;
}

Module Evaluator::source(const Node& node) {
  constexpr std::string_view usage = "write (source LANG TEXT [FLAGS])";
  const Node& text = *node.operands[1];
  if (text.op != Op::word && text.op != Op::string)
    fail_at(text.where, "a string or a file's bare name is expected here", usage);
  Compilation compilation{.language = node.text_at(0),
                          .text = text.text,
                          .folder = folder_of(node.inclusion->path),
                          .where = node.where};
  if (text.op == Op::word) {
    compilation.path = path_from(folder_of(text.inclusion->path), text.text);
    if (!evaluation_.inputs->note(InputKind::content, compilation.path).stamp.present())
      fail_at(text.where, compilation.path + ": no such file", "for source text, write a string",
              Status::not_found);
  }
  if (node.operands.size() == 3 && node.operands[2]->op == Op::string) {
    compilation.flags = split(node.text_at(2), " \t\n");
  } else if (node.operands.size() == 3) {
    for (const Node* flag : items_of(*node.operands[2])) {
      if (flag->op > Op::integer) fail_at(flag->where, "flags are strings", usage);
      compilation.flags.push_back(flag->text);
    }
  }
  return compiled(compilation, node);
}

Module Evaluator::stubs(const Node& node) {
  const std::string text = generate_stubs(node, evaluate_to_change(*node.operands[2]));
  if (text.empty()) warn_unmatched(node, "function");
  return compiled({.language = "plain-asm", .text = text, .where = node.where}, node);
}

Module Evaluator::within(const Node& node) {
  Module module = evaluate_to_change(*node.operands[2]);
  const Pattern pattern(*node.operands[0]);
  std::vector<std::shared_ptr<Unit>> chosen;
  for (const Part& part : module.parts)
    if (!part.unit->is_object() && pattern.matches(part.unit->soname()))
      chosen.push_back(part.unit);
  if (chosen.empty()) warn_unmatched(node, "library");
  for (const std::shared_ptr<Unit>& unit : chosen) {
    const Part old = *module.find(*unit);
    (its_[node.number] = old).named = true;
    Module replacement = evaluate_repeatedly(*node.operands[1], chosen.size(), node);
    store_.add_needed(replacement);
    replace_library(module, old, std::move(replacement), node);
    its_.erase(node.number);
    used_within_ = true;
  }
  return module;
}

Module Evaluator::library(const Node& node) {
  const auto path = find_library(node.text_at(0), LibrarySearch{.log = evaluation_.inputs});
  if (!path)
    fail_at(node.operands[0]->where, fmt::format("cannot find the library -l{}", node.text_at(0)),
            "install its package, or name its file", Status::not_found);
  return store_.open(*path, node);
}

Part& Evaluator::constrained_part(Module& module, const Node& node) {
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

Module Evaluator::constrain(const Node& node) {
  if (is_constrained_library(node)) return constrained_library(node);
  Module module = evaluate(*node.operands[1]);
  add_constraints(*node.operands[0], *constrained_part(module, node).constraints);
  return module;
}

Module Evaluator::specialize(const Node& node) {
  check_specialization(node);
  if (node.text_at(0) == "lib-constrained") return constrained_library(node);
  if (node.text_at(0) == "lib-dynamic") return lazy_library(node);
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
