// Completes the evaluator with the operators that link or generate a library of their own.
#pragma once

#include "server/emit/library_shape.h"
#include "server/emit/program.h"
#include "server/eval/node_evaluator.h"
#include "server/eval/private_names.h"

namespace omos::modules {

struct PassUse {
  const Node* node = nullptr;
  PluginPass pass;  // without its modules: see Part::plugin_passes
};

class Evaluator : public NodeEvaluator {
 public:
  using NodeEvaluator::NodeEvaluator;

  void add_system_library(Module& module, const std::string& name, const Node& origin);
  // Adds the C library and the start-up objects of a shared library.
  void add_library_runtime(Module& module, const Node& origin);

  LibraryRecords libraries;
  std::vector<std::string> named_plugins;
  std::vector<PassUse> plugin_passes;

 protected:
  Module apply(const Node& node) override;
};

// Each is in the file of its name.
Module constrained_library(const Node& node, Evaluator& evaluator);
Module lazy_library(const Node& node, Evaluator& evaluator);
Module multiplex(const Node& node, Evaluator& evaluator);
Module plugin_pass(const Node& node, Evaluator& evaluator);

// The passes of the one file that the module's objects become. Throws for one that has only some.
std::set<size_t> passes_of_link(const Module& module, const Evaluator& evaluator);
// With their modules. `linked` holds the objects. Throws for a pass that has none.
std::vector<PluginPass> passes_of_program(const Module& module, const std::string& linked,
                                          const Evaluator& evaluator);

}  // namespace omos::modules
