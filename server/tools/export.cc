// export: links a blueprint into an ordinary ELF file.
#include "server/emit/emitter.h"
#include "server/eval/context.h"
#include "server/tools/reporting_evaluator.h"

namespace omos::tools {

using namespace modules;

ToolReport export_blueprint(const ToolCall& call) {
  const NodePtr graph = graph_of(call.file(0), call.evaluation);
  ReportingEvaluator evaluator(call.evaluation, call);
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
