// Comments and layout do not count, nor does the content of the files that a blueprint only names.
#include "server/emit/plugins/graph_digest.h"

#include "base/digest.h"

namespace omos::modules {
namespace {

// Each node once, after its operands.
void describe(const Node& node, std::set<size_t>& seen, std::string& text) {
  if (!seen.insert(node.key).second) return;
  for (const NodePtr& operand : node.operands) describe(*operand, seen, text);
  text += fmt::format("{} {} {} {} {}", node.key, static_cast<int>(node.op), node.number,
                      string_literal(node.text), string_literal(node.path));
  for (const NodePtr& operand : node.operands) text += fmt::format(" {}", operand->key);
  text += '\n';
}

}  // namespace

std::string graph_digest(const Node& graph, const NodeEvaluator& evaluator) {
  std::string text = fmt::format("{}\n", evaluator.private_count());
  std::set<size_t> seen;
  describe(graph, seen, text);
  // Each is named by its content.
  for (const std::string& object : evaluator.compiled_objects()) text += name_of(object) + '\n';
  return digest_of(text);
}

}  // namespace omos::modules
