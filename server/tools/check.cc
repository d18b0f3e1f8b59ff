// check: evaluates and links blueprints, to report their errors and warnings.
#include <algorithm>

#include "proto/pseudo_variables.h"
#include "server/emit/emitter.h"
#include "server/eval/context.h"
#include "server/tools/reporting_evaluator.h"
#include "server/tools/script_check.h"

namespace omos::tools {

using namespace modules;

namespace {

// A library has nothing to link: what it leaves undefined is for its clients to define.
std::vector<std::string> check_graph(const NodePtr& graph, const Evaluation& evaluation,
                                     const ToolCall& call) try {
  ReportingEvaluator evaluator(evaluation, call);
  Module module = evaluator.evaluate(*graph);
  if (module.executable() == nullptr) {
    evaluator.store().add_needed(module);
    const std::set<std::string> names = module.defined_names();
    if (!names.contains("main") && !names.contains("_start")) {
      refuse_duplicates(module, graph->where);
      return evaluator.warnings();
    }
  }
  return program_of(std::move(module), *graph, evaluator).warnings;
} catch (const SeveralPrograms& several) {
  std::vector<std::string> warnings;
  if (!several.is_expected) warnings = {several.what()};
  Evaluation choice = evaluation;
  for (const std::string& name : several.names) {
    set_in(choice.variables, launch::program_variable, name);
    for (std::string& warning : check_graph(graph, choice, call))
      warnings.push_back(std::move(warning));
  }
  return warnings;
}

}  // namespace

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
      for (std::string& warning : check_graph(graph, call.evaluation, call))
        report.warnings.push_back(std::move(warning));
    } catch (const Error& error) {
      entry["ok"] = false;
      entry["error"] = report.errors.emplace_back(error.what());
      report.status = std::max(report.status, static_cast<int>(error.status()));
    }
  }
  return report;
}

}  // namespace omos::tools
