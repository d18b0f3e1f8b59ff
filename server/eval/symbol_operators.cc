// The operators that change the names of a module's symbols.
#include <algorithm>

#include "server/eval/module.h"
#include "server/eval/pattern.h"
#include "server/eval/plugin_recipe.h"
#include "server/eval/private_names.h"

namespace omos::modules {
namespace {

// What one operator may make of one symbol. Nested operators can double either at every level.
constexpr size_t max_new_names = 32;
constexpr size_t max_growth = 16 << 10;  // of those names together, over the file's own

std::set<std::string> referenced_names(const Module& module) {
  std::set<std::string> names;
  for (const Part& part : module.parts)
    for (const auto& [symbol, facts] : part.unit->symbols())
      names.insert(part.binding(symbol).reference);
  return names;
}

class NameChange {
 public:
  NameChange(const Module& module, const Node& node, size_t number)
      : node_(node), number_(number), pattern_(*node.operands[0]) {
    if (node.operands.size() == 3) pattern_.check_replacement(*node.operands[1]);
    for (const std::string& name : module.defined_names()) {
      const bool matches = pattern_.matches(name);
      matched_ |= matches;
      if (matches != is_complement(node)) chosen_.insert(name);
    }
    if (node.op == Op::freeze) {
      // What is frozen already needs no further private name.
      const std::set<std::string> referenced = referenced_names(module);
      std::erase_if(chosen_, [&](const std::string& name) { return !referenced.contains(name); });
    }
  }

  bool matched() const { return matched_; }
  std::set<std::string> frozen_names() const {
    return freezes() ? chosen_ : std::set<std::string>{};
  }

  // Returns whether the binding changed.
  bool apply(const std::string& symbol, Binding& binding) {
    Allowance allowance{symbol};
    Names names;
    for (const Alias& alias : binding.names) {
      const bool is_chosen = chosen_.contains(alias.name);
      if (!is_chosen || keeps_old_name()) names.add(alias);
      if (is_chosen) add_new_name(names, alias, allowance);
    }
    const std::string reference = new_reference(binding.reference, symbol);
    if (names.list == binding.names && reference == binding.reference) return false;
    if (node_.op == Op::rename_refs) binding.keeps_version = false;
    binding.names = std::move(names.list);
    binding.reference = reference;
    binding.history.push_back(&node_);
    return true;
  }

 private:
  struct Allowance {
    const std::string& symbol;
    size_t names = max_new_names;
    size_t growth = max_growth;
  };

  struct Names {
    void add(const Alias& alias) {
      if (seen.insert(alias.name).second) list.push_back(alias);
    }
    std::vector<Alias> list;
    std::set<std::string> seen;
  };

  bool freezes() const {
    return node_.op == Op::freeze || node_.op == Op::hide || node_.op == Op::show;
  }
  bool keeps_old_name() const {
    return node_.op == Op::freeze || node_.op == Op::copy_as || node_.op == Op::rename_refs;
  }

  std::string renamed(const std::string& name, Allowance& allowance) const {
    const size_t own_size = allowance.symbol.size();
    const auto refuse = [&](std::string_view excess) {
      fail_at(node_.where,
              fmt::format("{} would give {} {}", operator_name(node_.op),
                          allowance.symbol.substr(0, 100), excess),
              "the pattern also matches what inner operators made; narrow it, or shorten NEW");
    };
    if (allowance.names-- == 0) refuse("more than 32 new names");
    const std::optional<std::string> replaced =
        pattern_.replaced(name, node_.text_at(1), own_size + allowance.growth);
    if (!replaced) refuse("names that are more than 16 KiB longer than its own");
    std::string result = replaced.value_or("");
    allowance.growth -= result.size() - std::min(result.size(), own_size);
    if (result.empty() || is_private(result) || result.find('@') != std::string::npos)
      fail_at(node_.operands[1]->where, fmt::format("{} would be renamed \"{}\"", name, result),
              "a name cannot be empty, or hold @ or .omos.");
    return result;
  }

  void add_new_name(Names& names, const Alias& alias, Allowance& allowance) const {
    if (freezes())
      names.add({private_name(alias.name, number_), alias.default_only});
    else if (node_.op == Op::copy_as)
      names.add({renamed(alias.name, allowance), true});
    else if (node_.op == Op::rename || node_.op == Op::rename_defs)
      names.add({renamed(alias.name, allowance), alias.default_only});
  }

  std::string new_reference(const std::string& name, const std::string& symbol) {
    if (freezes()) return chosen_.contains(name) ? private_name(name, number_) : name;
    if (node_.op != Op::rename && node_.op != Op::rename_refs) return name;
    if (is_private(name) || !pattern_.matches(name)) return name;
    matched_ = true;
    Allowance allowance{symbol};
    return renamed(name, allowance);
  }

  const Node& node_;
  size_t number_;
  Pattern pattern_;
  std::set<std::string> chosen_;  // among the names that the module defines
  bool matched_ = false;
};

}  // namespace

bool apply_operator(Module& module, const Node& node, size_t number) {
  refuse_duplicates(module, node.operands.back()->where);
  NameChange change(module, node, number);
  for (Part& part : module.parts) {
    for (const auto& [symbol, facts] : part.unit->symbols()) {
      if (const auto changed = part.changes.find(symbol); changed != part.changes.end())
        change.apply(symbol, changed->second);
      else if (Binding binding = part.binding(symbol); change.apply(symbol, binding))
        part.changes[symbol] = std::move(binding);
    }
  }
  if (module.plugins != nullptr)
    add_step(module, {.kind = RecipeStep::Kind::change_symbols,
                      .node = &node,
                      .number = number,
                      .frozen = change.frozen_names()});
  return change.matched();
}

}  // namespace omos::modules
