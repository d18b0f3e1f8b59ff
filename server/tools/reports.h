// What each tool finds out, both as text and as JSON.
#pragma once

#include <json/value.h>

#include <string>
#include <vector>

#include "base/files.h"
#include "server/emit/program.h"

namespace omos::tools {

struct ToolCall {
  std::vector<std::string> operands;
  std::string output;
  bool json = false;
  bool dot = false;
  bool shared = false;
  bool relocatable = false;
  Evaluation evaluation;
  std::vector<std::string>* compiler_warnings = nullptr;  // shown even if the tool then fails

  // The operand as an absolute path.
  std::string file(size_t operand) const {
    return path_from(evaluation.working_folder, operands.at(operand));
  }
};

struct ToolReport {
  std::string text;
  Json::Value json{Json::objectValue};
  std::vector<std::string> warnings;
  std::vector<std::string> errors;
  int status = 0;
};

ToolReport report_graph(const ToolCall& call);
ToolReport report_blueprints(const ToolCall& call);
ToolReport check_blueprints(const ToolCall& call);
ToolReport export_blueprint(const ToolCall& call);
ToolReport dump_image(const ToolCall& call);
ToolReport report_symbols(const ToolCall& call);
ToolReport explain_symbol(const ToolCall& call);

}  // namespace omos::tools
