// Joins modules: merge and override.
#include "server/eval/module.h"

#include <algorithm>

#include "base/text.h"
#include "server/eval/plugin_recipe.h"
#include "server/eval/private_names.h"

namespace omos::modules {
namespace {

template <typename T>
void add_missing(std::vector<T>& to, const std::vector<T>& from) {
  for (const T& item : from)
    if (std::find(to.begin(), to.end(), item) == to.end()) to.push_back(item);
}

// One library, reached through two operands.
void unite(Part& part, const Part& other, const Node& merge) {
  for (const auto& [symbol, binding] : other.changes)
    part.changes.try_emplace(symbol, part.binding(symbol));
  for (auto& [symbol, ours] : part.changes) {
    const Binding theirs = other.binding(symbol);
    add_missing(ours.names, theirs.names);
    add_missing(ours.history, theirs.history);
    if (theirs.reference == symbol) continue;
    if (ours.reference == symbol) {
      ours.reference = theirs.reference;
      ours.keeps_version = theirs.keeps_version;
    } else if (public_name(ours.reference) != public_name(theirs.reference)) {
      fail_at(merge.where,
              fmt::format("one operand renames {}'s references to {} as {}, another as {}",
                          part.label(), demangled(symbol), public_name(ours.reference),
                          public_name(theirs.reference)),
              "a library is one instance: rename outside the merge, or use within");
    }
  }
  part.optional = part.named ? part.optional && (other.optional || !other.named) : other.optional;
  part.named |= other.named;
  part.preloaded |= other.preloaded;
  part.may_lack_a_library |= other.may_lack_a_library;
  part.monitored |= other.monitored;
  if (!part.routine_order) part.routine_order = other.routine_order;
  part.specializations.insert(other.specializations.begin(), other.specializations.end());
  part.plugin_passes.insert(other.plugin_passes.begin(), other.plugin_passes.end());
  if (!part.constraints) part.constraints = other.constraints;
  if (part.initializers.empty()) part.initializers = other.initializers;
}

}  // namespace

bool Binding::shows(std::string_view name) const {
  return std::any_of(names.begin(), names.end(),
                     [&](const Alias& alias) { return alias.name == name; });
}

Binding Part::binding(const std::string& symbol) const {
  if (const auto changed = changes.find(symbol); changed != changes.end()) return changed->second;
  Binding binding{.reference = symbol};
  const auto facts = unit->symbols().find(symbol);
  if (facts != unit->symbols().end() && facts->second.defined) binding.names = {{symbol}};
  return binding;
}

Binding Part::binding(size_t dynamic_symbol) const {
  const DynamicSymbol& symbol = unit->elf().symbols()[dynamic_symbol];
  const SymbolRole role = unit->roles()[dynamic_symbol];
  const auto changed = role.exempt ? changes.end() : changes.find(symbol.name);
  Binding binding =
      changed == changes.end() ? Binding{{{symbol.name}}, symbol.name} : changed->second;
  std::erase_if(binding.names, [&](const Alias& alias) {
    return !role.definition || (alias.default_only && symbol.version_hidden);
  });
  return binding;
}

void Part::add_name(const std::string& symbol, const std::string& name) {
  changes.try_emplace(symbol, binding(symbol)).first->second.names.push_back({name, true});
}

std::string Part::label() const {
  if (origin->op == Op::file || origin->op == Op::library || !unit->is_object()) return unit->path;
  if (!unit->listed_source.empty()) return unit->listed_source;
  return fmt::format("({} ...) at {}", operator_name(origin->op), origin->where.describe());
}

const Part* Module::find(const Unit& unit) const {
  for (const Part& part : parts)
    if (part.unit.get() == &unit) return &part;
  return nullptr;
}

const Part* Module::executable() const {
  for (const Part& part : parts)
    if (part.unit->kind == FileKind::executable) return &part;
  return nullptr;
}

std::set<std::string> Module::defined_names(bool SymbolFacts::* which) const {
  std::set<std::string> names;
  for (const Part& part : parts)
    for (const auto& [symbol, facts] : part.unit->symbols())
      for (Alias& alias : part.binding(symbol).names)
        if (facts.*which && !is_private(alias.name)) names.insert(std::move(alias.name));
  return names;
}

Merger::Merger(Module first) : plugins_(std::move(first.plugins)) {
  for (Part& part : first.parts) insert(parts_.end(), std::move(part));
}

void Merger::insert(Place before, Part part) {
  const auto place = parts_.insert(before, std::move(part));
  const Unit& unit = *place->unit;
  if (unit.is_object()) return;
  places_.emplace(&unit, place);
  if (unit.kind == FileKind::executable && executable_ == nullptr) executable_ = &*place;
  if (!place->named && unit.is_c_library()) c_libraries_.push_back(place);
}

bool Merger::has_stock_file(const Part& part) const {
  return part.unit->is_stock() && places_.contains(part.unit.get());
}

// A new library goes before `follower`, the next of its own operand that is here already, so that
// each operand stays bound within itself as it was. A library that the blueprint names, as it is,
// keeps its turn.
Merger::Place Merger::place_for(const Part& part, const Part* follower) {
  if (part.unit->is_object()) return parts_.end();
  if (part.unit->is_stock() && follower != nullptr) {
    const Place there = places_.at(follower->unit.get());
    return there->named && there->changes.empty() ? parts_.end() : there;
  }
  for (const Place library : c_libraries_)
    if (part.named && !library->named) return library;
  return parts_.end();
}

void Merger::add(Module other, const Node& merge) {
  const Part* theirs = other.executable();
  if (theirs != nullptr && executable_ != nullptr && executable_->unit != theirs->unit)
    fail_at(merge.where,
            fmt::format("two executables: {} and {}", executable_->label(), theirs->label()),
            "a program has one");
  plugins_ = joined(RecipeStep::Kind::merge, merge, std::move(plugins_), std::move(other.plugins));
  std::vector<Part>& parts = other.parts;
  for (size_t at = 0, follower = 0; at < parts.size(); ++at) {
    if (const auto same = places_.find(parts[at].unit.get()); same != places_.end()) {
      unite(*same->second, parts[at], merge);
      continue;
    }
    follower = std::max(follower, at + 1);
    while (follower < parts.size() && !has_stock_file(parts[follower])) ++follower;
    const auto place = place_for(parts[at], follower < parts.size() ? &parts[follower] : nullptr);
    insert(place, std::move(parts[at]));
  }
}

Module Merger::finish() && {
  return {{std::make_move_iterator(parts_.begin()), std::make_move_iterator(parts_.end())},
          std::move(plugins_)};
}

void merge_into(Module& module, Module other, const Node& merge) {
  if (other.parts.empty() && other.plugins == nullptr) return;
  Merger merger(std::move(module));
  merger.add(std::move(other), merge);
  module = std::move(merger).finish();
}

void remove_definitions(Part& part, const std::set<std::string>& names, const Node& blame) {
  for (const auto& [symbol, facts] : part.unit->symbols()) {
    if (!facts.defined) continue;
    Binding binding = part.binding(symbol);
    if (std::erase_if(binding.names,
                      [&](const Alias& alias) { return names.contains(alias.name); })) {
      binding.history.push_back(&blame);
      part.changes[symbol] = std::move(binding);
    }
  }
}

Module overridden(Module module, Module winner, const Node& override) {
  // A library that both operands merely need, such as libc, is not the winner's to impose.
  std::set<const Unit*> losers;
  for (const Part& part : module.parts) losers.insert(part.unit.get());
  Module own;
  std::map<const Unit*, bool> is_named;  // for each of `own`
  for (const Part& part : winner.parts) {
    if (!part.named && losers.contains(part.unit.get())) continue;
    own.parts.push_back(part);
    is_named.emplace(part.unit.get(), part.named);
  }
  const std::set<std::string> names = own.defined_names();
  for (Part& part : module.parts) remove_definitions(part, names, override);
  for (Part& part : winner.parts)
    if (!is_named.contains(part.unit.get())) remove_definitions(part, names, override);

  module.plugins = joined(RecipeStep::Kind::override, override, std::move(module.plugins),
                          std::exchange(winner.plugins, nullptr));
  merge_into(module, std::move(winner), override);
  // Coming first, its libraries win for plugins too, and find the losers through RTLD_NEXT.
  std::stable_partition(module.parts.begin(), module.parts.end(), [&](const Part& part) {
    return part.unit->is_stock() && is_named[part.unit.get()] && !part.unit->is_c_library();
  });
  return module;
}

const Part* heir_of(const Part& old, const Module& replacement, const Module& module) {
  if (const Part* same = replacement.find(*old.unit)) return same;
  const auto other = std::ranges::find_if(replacement.parts, [&](const Part& part) {
    return part.unit->kind == FileKind::shared_library && module.find(*part.unit) == nullptr;
  });
  return other == replacement.parts.end() ? nullptr : &*other;
}

void refuse_duplicates(const Module& module, const Location& where) {
  std::map<std::string, const Part*> strong;
  for (const Part& part : module.parts) {
    if (!part.unit->is_object() && part.changes.empty() && part.unit->kind != FileKind::executable)
      continue;
    std::map<std::string, const Part*> in_library;
    for (const auto& [symbol, facts] : part.unit->symbols()) {
      if (!facts.strong && !(facts.has_default && part.unit->is_stock())) continue;
      for (const Alias& alias : part.binding(symbol).names) {
        const auto [first, is_new] =
            (facts.strong ? strong : in_library).emplace(alias.name, &part);
        if (!is_new)
          fail_at(
              where,
              fmt::format("duplicate symbol {}: defined in {} and in {}",
                          demangled(public_name(alias.name)), first->second->label(), part.label()),
              "choose one with override, or hide or rename the other");
      }
    }
  }
}

void yield_to_objects(Module& module, const Node& blame) {
  std::set<std::string> strong;
  for (const Part& part : module.parts) {
    if (!part.unit->is_object()) continue;
    for (const auto& [symbol, facts] : part.unit->symbols())
      for (const Alias& alias : part.binding(symbol).names)
        if (facts.strong && facts.exported) strong.insert(alias.name);
  }
  for (Part& part : module.parts)
    if (part.preloaded || part.unit->kind == FileKind::executable)
      remove_definitions(part, strong, blame);
}

}  // namespace omos::modules
