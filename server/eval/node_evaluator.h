// Evaluation turns an m-graph into a module: files in search order, each with the names that the
// operators left it. Nothing is linked here.
//
// A node is evaluated once, however often `let`, an operand or a blueprint's name uses it: further
// uses get a copy of its value. The files that nodes make last from one evaluation to the next, in
// the store of cache/derived.h.
//
// The operators that link or generate a library of their own are left to emit/evaluator.h.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "proto/pseudo_variables.h"
#include "server/eval/compiler.h"
#include "server/eval/node_cache.h"
#include "server/eval/unit_store.h"

namespace omos::modules {

// Its modules point into the graph, which must outlive them. It serves one graph.
class NodeEvaluator {
 public:
  explicit NodeEvaluator(const Evaluation& evaluation)
      : evaluation_(evaluation),
        store_(evaluation),
        cache_(evaluation.variable(launch::program_variable)) {}
  NodeEvaluator(const NodeEvaluator&) = delete;
  NodeEvaluator& operator=(const NodeEvaluator&) = delete;
  virtual ~NodeEvaluator() = default;

  // May leave out the libraries that stock files need: see Part::lacks_needs.
  Module evaluate(const Node& node);
  Module evaluate_whole(const Node& node);
  // Evaluates what is to be one ordinary file, with its "lib-constrained" parts linked in.
  Module library_implementation(const Node& node);

  const Evaluation& evaluation() const { return evaluation_; }
  UnitStore& store() { return store_; }
  const std::vector<std::string>& compiled_objects() const { return compiled_objects_; }
  bool verified_a_file() const { return verified_; }
  void warn(const Location& where, std::string_view message);
  const std::vector<std::string>& warnings() const { return warnings_; }
  // About the user's own sources, whether they were compiled just now or earlier.
  const std::vector<CompilerWarning>& compiler_warnings() const { return compiler_warnings_; }

  // For the operators.
  Module compiled(const Compilation& compilation, const Node& origin);
  Module compiled_stubs(const std::string& assembly, const Node& stubs);
  // The value of X in (within RE X M), with `it` for this file.
  Module replacement_for(const Part& file, const Node& within);
  size_t new_private_number() { return ++private_count_; }
  size_t private_count() const { return private_count_; }
  Surroundings surroundings();  // the value in the making then holds only in these
  const Part& it(uint64_t number) const { return its_.at(number).part; }
  // Says that the value in the making uses its operand `times` times. Nested uses multiply, which
  // the graph does not show.
  void count_repeats(size_t times, const Node& cause);

 protected:
  // The meaning of one node. Its operands' values come from evaluate().
  virtual Module apply(const Node& node);

 private:
  struct BoundIt {
    Part part;
    size_t serial = 0;
  };

  Module compiled_all(const std::vector<Compilation>& compilations, const Node& origin);
  Module evaluate_to_change(const Node& node);
  Module merge(const Node& node);
  Module override(const Node& node);
  Module change_symbols(const Node& node);
  Module initializers(const Node& node);
  Module source(const Node& node);
  Module stubs(const Node& node);
  Module within(const Node& node);
  Module library(const Node& node);
  Module constrain(const Node& node);
  Module specialize(const Node& node);
  Module with_plugin_slots(Module module, const Node& merge);
  void warn_unmatched(const Node& node, std::string_view subject, const Module& operand);

  const Evaluation& evaluation_;
  UnitStore store_;
  NodeCache cache_;
  NodeValue* in_the_making_ = nullptr;
  const Node* applying_ = nullptr;  // whose value that is
  Surroundings surroundings_;
  std::map<uint64_t, BoundIt> its_;  // by Node::number
  size_t it_count_ = 0;
  size_t private_count_ = 0;
  bool verified_ = false;
  std::vector<std::string> compiled_objects_;
  CompilationMemo own_memo_;                            // unless the evaluation has one
  std::map<std::string, std::string> covered_objects_;  // by the path of their .gcno
  std::vector<CompilerWarning> compiler_warnings_;
  std::vector<std::string> warnings_;
  std::set<std::string> warned_;
};

// The part of a module that an address constraint on it means.
Part& constrained_part(Module& module, const Node& constraint);

}  // namespace omos::modules
