// Completes the evaluator with the operators that link or generate a library of their own.
#pragma once

#include "server/emit/library_shape.h"
#include "server/emit/program.h"
#include "server/eval/node_evaluator.h"
#include "server/eval/private_names.h"

namespace omos::modules {

class Evaluator : public NodeEvaluator {
 public:
  using NodeEvaluator::NodeEvaluator;

  void add_system_library(Module& module, const std::string& name, const Node& origin);
  // Adds the C library and the start-up objects of a shared library.
  void add_library_runtime(Module& module, const Node& origin);

  LibraryRecords libraries;
  std::vector<PluginPass> plugin_passes;  // without their modules: see Part::plugin_passes

 protected:
  Module apply(const Node& node) override;
};

// Each is in the file of its name.
Module constrained_library(const Node& node, Evaluator& evaluator);
Module lazy_library(const Node& node, Evaluator& evaluator);
Module multiplex(const Node& node, Evaluator& evaluator);
Module plugin_pass(const Node& node, Evaluator& evaluator);

}  // namespace omos::modules
