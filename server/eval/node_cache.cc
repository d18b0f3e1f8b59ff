// Finds the shared nodes of a graph, and holds their values.
#include "server/eval/node_cache.h"

namespace omos::modules {

void NodeCache::plan(const Node& root) {
  if (!planned_.insert(root.key).second) return;
  if (root.programs && root.programs->contains(chosen_program_))
    return plan(*root.operands[root.programs->at(chosen_program_)]);
  for (size_t i = 0; i < root.operands.size(); ++i) {
    const Node& operand = *root.operands[i];
    if (operand.op <= Op::integer) continue;  // text is not evaluated
    // `within` evaluates its second operand for each library, but not all of that uses `it`.
    const size_t its_around = root.free_its.size() + (root.op == Op::within && i == 1 ? 1 : 0);
    if (planned_.contains(operand.key) || operand.free_its.size() < its_around) keep(operand);
    plan(operand);
  }
}

// "lib-constrained" looks through the placements in its operand, and evaluates what is below them.
void NodeCache::keep(const Node& node) {
  if (!kept_.insert(node.key).second) return;
  if (node.op == Op::blueprint || node.op == Op::constrain || node.op == Op::specialize)
    keep(*node.operands.back());
}

const NodeValue* NodeCache::find(ValueKey key) const {
  auto found = values_.find(key);
  key.surroundings.reset();
  if (found == values_.end()) found = values_.find(key);
  return found == values_.end() ? nullptr : &found->second;
}

void NodeCache::add(ValueKey key, NodeValue value) {
  if (!value.depends_on_surroundings) key.surroundings.reset();
  values_.emplace(std::move(key), std::move(value));
}

}  // namespace omos::modules
