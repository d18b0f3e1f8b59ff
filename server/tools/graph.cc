// graph: prints a blueprint's m-graph as a tree, as JSON or for Graphviz.
#include <algorithm>

#include "base/escapes.h"
#include "server/eval/context.h"
#include "server/tools/reports.h"

namespace omos::tools {

using namespace modules;

namespace {

bool is_value(const Node& node) {
  const auto is_item = [](const NodePtr& item) { return is_value(*item); };
  return node.op < Op::list ||
         (node.op == Op::list && std::all_of(node.operands.begin(), node.operands.end(), is_item));
}

std::string_view kind_of(const Node& node) {
  if (node.op == Op::file) return "file";
  if (node.op == Op::blueprint) return "blueprint";
  return node.op == Op::it ? "it" : operator_name(node.op);
}

// A node with its values, but without the modules under it.
std::string label_of(const Node& node) {
  constexpr size_t longest = 60;
  if (node.op == Op::word || node.op == Op::integer) return node.text;
  if (node.op == Op::string)
    return string_literal(node.text.substr(0, longest)) + (node.text.size() > longest ? "..." : "");
  if (node.op == Op::file) return node.path;
  std::string label(kind_of(node));
  if (node.op == Op::blueprint) label.append(" ").append(node.path);
  for (const NodePtr& operand : node.operands)
    if (is_value(*operand)) label.append(" ").append(label_of(*operand));
  return is_value(node) ? fmt::format("({})", label) : label;
}

Json::Value describe(const Node& node, size_t depth, std::string& tree) {
  tree.append(2 * depth, ' ').append(label_of(node)).append("\n");
  Json::Value json;
  json["kind"] = std::string(kind_of(node));
  json["label"] = label_of(node);
  if (!node.path.empty()) json["path"] = node.path;
  json["operands"] = Json::arrayValue;
  for (const NodePtr& operand : node.operands)
    if (!is_value(*operand)) json["operands"].append(describe(*operand, depth + 1, tree));
  return json;
}

size_t draw(const Node& node, std::map<const Node*, size_t>& numbers, std::string& dot) {
  const auto [place, is_new] = numbers.emplace(&node, numbers.size());
  const size_t number = place->second;
  if (!is_new) return number;
  dot +=
      fmt::format("  n{} [label={}];\n", number, string_literal(markup_text(label_of(node), "")));
  for (const NodePtr& operand : node.operands)
    if (!is_value(*operand))
      dot += fmt::format("  n{} -> n{};\n", number, draw(*operand, numbers, dot));
  return number;
}

}  // namespace

ToolReport report_graph(const ToolCall& call) {
  const NodePtr graph = graph_of(call.file(0), call.evaluation);
  ToolReport report;
  report.json["graph"] = describe(*graph, 0, report.text);
  if (call.dot) {
    std::map<const Node*, size_t> numbers;
    report.text = "digraph blueprint {\n  node [shape=box];\n";
    draw(*graph, numbers, report.text);
    report.text += "}\n";
  }
  return report;
}

}  // namespace omos::tools
