// The operators that change a module's view of its symbols.
#include <algorithm>

#include "server/module/module.h"
#include "server/module/pattern.h"

namespace omos::modules {
namespace {

class ViewChange {
 public:
  ViewChange(const Module& module, const Node& node, size_t number)
      : node_(node), number_(number), pattern_(*node.operands[0]) {
    if (node.operands.size() == 3) pattern_.check_replacement(*node.operands[1]);
    const bool complement = node.op == Op::project || node.op == Op::show;
    for (const std::string& name : module.defined_names()) {
      const bool matches = pattern_.matches(name);
      matched_ |= matches;
      if (matches != complement) chosen_.insert(name);
    }
  }

  bool matched() const { return matched_; }

  // Returns whether the binding changed.
  bool apply(Binding& binding) {
    std::vector<Alias> names;
    for (const Alias& alias : binding.names) {
      const bool is_chosen = chosen_.contains(alias.name);
      if (!is_chosen || keeps_old_name()) add(names, alias);
      if (is_chosen) add_new_name(names, alias);
    }
    const std::string reference = new_reference(binding.reference);
    if (names == binding.names && reference == binding.reference) return false;
    if (node_.op == Op::rename_refs) binding.keeps_version = false;
    binding.names = std::move(names);
    binding.reference = reference;
    binding.history.push_back(&node_);
    return true;
  }

 private:
  static void add(std::vector<Alias>& names, const Alias& alias) {
    const auto same = [&](const Alias& other) { return other.name == alias.name; };
    if (std::none_of(names.begin(), names.end(), same)) names.push_back(alias);
  }

  bool freezes() const {
    return node_.op == Op::freeze || node_.op == Op::hide || node_.op == Op::show;
  }
  bool keeps_old_name() const {
    return node_.op == Op::freeze || node_.op == Op::copy_as || node_.op == Op::rename_refs;
  }

  std::string renamed(const std::string& name) const {
    std::string result = pattern_.replaced(name, node_.text_at(1));
    if (result.empty() || is_private(result) || result.find('@') != std::string::npos)
      fail_at(node_.operands[1]->where, fmt::format("{} would be renamed \"{}\"", name, result),
              "a name cannot be empty, or hold @ or .omos.");
    return result;
  }

  void add_new_name(std::vector<Alias>& names, const Alias& alias) const {
    if (freezes())
      add(names, {private_name(alias.name, number_), alias.default_only});
    else if (node_.op == Op::copy_as)
      add(names, {renamed(alias.name), true});
    else if (node_.op == Op::rename || node_.op == Op::rename_defs)
      add(names, {renamed(alias.name), alias.default_only});
  }

  std::string new_reference(const std::string& name) {
    if (freezes()) return chosen_.contains(name) ? private_name(name, number_) : name;
    if (node_.op != Op::rename && node_.op != Op::rename_refs) return name;
    if (is_private(name) || !pattern_.matches(name)) return name;
    matched_ = true;
    return renamed(name);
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
  ViewChange change(module, node, number);
  for (Part& part : module.parts) {
    for (const auto& [symbol, facts] : part.unit->symbols()) {
      Binding binding = part.binding(symbol);
      if (change.apply(binding)) part.view[symbol] = std::move(binding);
    }
  }
  return change.matched();
}

}  // namespace omos::modules
