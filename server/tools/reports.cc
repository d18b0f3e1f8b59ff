// graph, blueprints, check and export.
#include "server/tools/reports.h"

#include <algorithm>

#include "base/escapes.h"
#include "base/text.h"
#include "proto/pseudo_variables.h"
#include "server/emit/emitter.h"
#include "server/eval/context.h"
#include "server/tools/script_check.h"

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

std::string first_comment(const std::string& path) {
  for (const std::string& line : split(read_file(path), "\r\n")) {
    const size_t mark = line.find(';');
    const size_t start = line.find_first_not_of("; \t", mark);
    if (start != std::string::npos && line.find_first_of("(\"") > mark) return line.substr(start);
  }
  return {};
}

// A library has nothing to link: what it leaves undefined is for its clients to define.
std::vector<std::string> check_graph(const NodePtr& graph, const Evaluation& evaluation) try {
  Evaluator evaluator(evaluation);
  Module module = evaluator.evaluate(*graph);
  if (module.executable() == nullptr) {
    evaluator.store().add_needed(module);
    const std::set<std::string> names = module.defined_names();
    if (!names.contains("main") && !names.contains("_start")) {
      refuse_duplicates(module, graph->where);
      return evaluator.warnings();
    }
  }
  return program_of(graph, evaluation).warnings;
} catch (const SeveralPrograms& several) {
  std::vector<std::string> warnings;
  if (!several.is_expected) warnings = {several.what()};
  for (const std::string& name : several.names) {
    Evaluation choice = evaluation;
    choice.variables.push_back(fmt::format("{}={}", launch::program_variable, name));
    for (std::string& warning : check_graph(graph, choice)) warnings.push_back(std::move(warning));
  }
  return warnings;
}

}  // namespace

std::string ToolCall::file(size_t operand) const {
  return path_from(evaluation.working_folder, operands.at(operand));
}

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

ToolReport report_blueprints(const ToolCall& call) {
  ToolReport report;
  Json::Value& list = report.json["blueprints"] = Json::arrayValue;
  for (const auto& [name, path] : namespace_of(call.evaluation).list()) {
    if (!exists(path) || is_folder(path)) continue;
    Json::Value& entry = list.append(Json::objectValue);
    entry["name"] = name.rfind('/') == 0 ? name.substr(1) : name;
    entry["path"] = path;
    entry["comment"] = first_comment(path);
    report.text += fmt::format("{:22} {}\n", entry["name"].asString(), entry["comment"].asString());
  }
  return report;
}

ToolReport check_blueprints(const ToolCall& call) {
  ToolReport report;
  for (size_t i = 0; i < call.operands.size(); ++i) {
    Json::Value& entry = report.json["files"].append(Json::objectValue);
    entry["file"] = call.operands[i];
    entry["ok"] = true;
    try {
      const NodePtr graph = graph_of(call.file(i), call.evaluation);
      if (const std::string fault = script_line_fault(graph->path); !fault.empty())
        report.warnings.push_back(
            fmt::format("{}:1:1: this cannot be started as a script: {}", graph->path, fault));
      for (std::string& warning : check_graph(graph, call.evaluation))
        report.warnings.push_back(std::move(warning));
    } catch (const Error& error) {
      entry["ok"] = false;
      entry["error"] = report.errors.emplace_back(error.what());
      report.status = std::max(report.status, static_cast<int>(error.status()));
    }
  }
  return report;
}

ToolReport export_blueprint(const ToolCall& call) {
  const NodePtr graph = graph_of(call.file(0), call.evaluation);
  Evaluator evaluator(call.evaluation);
  Module module = evaluator.library_implementation(*graph);
  const std::string output = path_from(call.evaluation.working_folder, call.output);
  const OutputKind kind = call.shared        ? OutputKind::shared
                          : call.relocatable ? OutputKind::relocatable
                                             : OutputKind::pie;
  Emitter(std::move(module), *graph, evaluator).export_to(output, kind);
  ToolReport report{.warnings = evaluator.warnings()};
  report.json["output"] = output;
  return report;
}

}  // namespace omos::tools
