// Comments and layout do not count, nor does the content of the files that a blueprint only names.
#include "server/emit/plugins/graph_digest.h"

#include "base/digest.h"
#include "proto/pseudo_variables.h"

namespace omos::modules {
namespace {

// Of a multiplex, only the program that runs counts.
std::span<const NodePtr> operands_in_use(const Node& node, const Evaluation& evaluation) {
  if (node.op != Op::multiplex) return node.operands;
  const auto chosen = node.programs->find(evaluation.variable(launch::program_variable));
  if (chosen == node.programs->end()) return node.operands;
  return std::span(node.operands).subspan(chosen->second, 1);
}

// Each node once, after its operands.
void describe(const Node& node, const Evaluation& evaluation, std::set<size_t>& seen,
              std::string& text) {
  if (!seen.insert(node.key).second) return;
  const std::span<const NodePtr> operands = operands_in_use(node, evaluation);
  for (const NodePtr& operand : operands) describe(*operand, evaluation, seen, text);
  text += fmt::format("{} {} {} {} {}", node.key, static_cast<int>(node.op), node.number,
                      string_literal(node.text), string_literal(node.path));
  for (const NodePtr& operand : operands) text += fmt::format(" {}", operand->key);
  text += '\n';
}

}  // namespace

std::string graph_digest(const Node& graph, const NodeEvaluator& evaluator) {
  std::string text = fmt::format("{}\n", evaluator.private_count());
  std::set<size_t> seen;
  describe(graph, evaluator.evaluation(), seen, text);
  // Each is named by its content.
  for (const std::string& object : evaluator.compiled_objects()) text += name_of(object) + '\n';
  return digest_of(text);
}

}  // namespace omos::modules
