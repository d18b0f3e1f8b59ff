// An evaluator that leaves the compiler's warnings with the tool's call, however its work ends: a
// warning often explains why the link then fails.
#pragma once

#include <algorithm>

#include "server/emit/evaluator.h"
#include "server/tools/reports.h"

namespace omos::tools {

class ReportingEvaluator : public modules::Evaluator {
 public:
  ReportingEvaluator(const Evaluation& evaluation, const ToolCall& call)
      : Evaluator(evaluation), shown_(*call.compiler_warnings) {}
  ~ReportingEvaluator() override {
    for (const CompilerWarning& warning : compiler_warnings())
      if (std::ranges::find(shown_, warning.text) == shown_.end()) shown_.push_back(warning.text);
  }

 private:
  std::vector<std::string>& shown_;
};

}  // namespace omos::tools
