// Keeps the values of the nodes that a graph uses more than once. Keeping every node's would cost a
// chain of operators a copy of its module at each link.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "server/eval/module.h"

namespace omos::modules {

// What the operators around a node will do with its value. Few operators ask.
struct Surroundings {
  bool changes_symbols = false;
  bool makes_ordinary_file = false;  // and so "lib-constrained" parts are linked in

  auto operator<=>(const Surroundings&) const = default;
};

// All that a node's value depends on, besides the files, which count as fixed in one evaluation.
struct ValueKey {
  size_t node = 0;                           // Node::key
  std::vector<size_t> its;                   // tells apart the bindings of each of its free_its
  std::optional<Surroundings> surroundings;  // if an operator asked

  auto operator<=>(const ValueKey&) const = default;
};

struct NodeValue {
  Module module;
  bool depends_on_surroundings = false;
  size_t repeats = 1;  // how often its operators use their innermost operand
};

class NodeCache {
 public:
  // Of a multiplex that has `chosen_program`, only that one is evaluated.
  explicit NodeCache(std::string chosen_program) : chosen_program_(std::move(chosen_program)) {}

  // Finds the nodes under `root` that will be asked for more than once.
  void plan(const Node& root);
  bool keeps(const Node& node) const { return kept_.contains(node.key); }

  // Null if the node has not been evaluated in these surroundings.
  const NodeValue* find(ValueKey key) const;
  void add(ValueKey key, NodeValue value);

 private:
  void keep(const Node& node);

  std::string chosen_program_;
  std::set<size_t> planned_;
  std::set<size_t> kept_;
  std::map<ValueKey, NodeValue> values_;
};

}  // namespace omos::modules
