// What each tool finds out, both as text and as JSON.
#pragma once

#include <json/value.h>

#include <string>
#include <vector>

#include "server/emit/program.h"

namespace omos::tools {

struct Invocation {
  std::vector<std::string> operands;
  std::string output;
  bool json = false;
  bool dot = false;
  bool shared = false;
  bool relocatable = false;
  Evaluation evaluation;

  std::string file(size_t operand) const;  // absolute
};

struct Report {
  std::string text;
  Json::Value json{Json::objectValue};
  std::vector<std::string> warnings;
  std::vector<std::string> errors;
  int status = 0;
};

Report report_graph(const Invocation& invocation);
Report report_blueprints(const Invocation& invocation);
Report check_blueprints(const Invocation& invocation);
Report export_blueprint(const Invocation& invocation);
Report report_symbols(const Invocation& invocation);
Report explain_symbol(const Invocation& invocation);

}  // namespace omos::tools
