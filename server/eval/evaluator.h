// Evaluates an m-graph to a module.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/emit/library_shape.h"
#include "server/eval/compiler.h"
#include "server/eval/module.h"
#include "server/eval/unit_store.h"

namespace omos::modules {

// Its modules point into the graph, which must outlive them.
class Evaluator {
 public:
  explicit Evaluator(const Evaluation& evaluation) : evaluation_(evaluation), store_(evaluation) {}

  // May leave out the libraries that stock files need: see Part::lacks_needs.
  Module evaluate(const Node& node);
  Module evaluate_whole(const Node& node);

  const Evaluation& evaluation() const { return evaluation_; }
  UnitStore& store() { return store_; }
  bool verified_a_file() const { return verified_; }
  bool used_within() const { return used_within_; }
  void warn(const Location& where, std::string_view message);
  const std::vector<std::string>& warnings() const { return warnings_; }

  // Evaluates what is to be one ordinary file, with its "lib-constrained" parts linked in.
  Module library_implementation(const Node& node);
  void add_system_library(Module& module, const std::string& name, const Node& origin);
  // Adds the C library and the start-up objects of a shared library.
  void add_library_runtime(Module& module, const Node& origin);
  LibraryRecords libraries;
  std::vector<PluginPass> plugin_passes;  // without their modules: see Part::plugin_passes

 private:
  Module merge(const Node& node);
  Module evaluate_to_change(const Node& node);
  Module override(const Node& node);
  Module evaluate_repeatedly(const Node& node, size_t times, const Node& cause);
  Module change_view(const Node& node);
  Module initializers(const Node& node);
  Module source(const Node& node);
  Module stubs(const Node& node);
  Module within(const Node& node);
  Module library(const Node& node);
  Module constrain(const Node& node);
  static Part& constrained_part(Module& module, const Node& node);
  Module specialize(const Node& node);
  Module constrained_library(const Node& node);
  Module lazy_library(const Node& node);
  Module multiplex(const Node& node);
  Module plugin_pass(const Node& node);
  std::string pass_library(const Node& node);
  Module compiled(const Compilation& compilation, const Node& origin);
  void warn_unmatched(const Node& node, std::string_view subject);

  const Evaluation& evaluation_;
  UnitStore store_;
  std::map<uint64_t, Part> its_;  // by Node::number
  size_t private_count_ = 0;
  bool verified_ = false;
  bool used_within_ = false;
  bool will_be_changed_ = false;  // an enclosing operator works on the symbols of this value
  size_t repeats_ = 1;            // how often the enclosing operators evaluate this value
  std::vector<std::string> warnings_;
  std::set<std::string> warned_;
};

}  // namespace omos::modules
