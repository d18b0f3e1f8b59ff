// Makes the nodes of one m-graph: gives each its key, and keeps the graph within its limits.
#pragma once

#include <map>
#include <tuple>
#include <unordered_set>

#include "server/blueprint/graph.h"

namespace omos {

void refuse_depth(size_t depth, const Location& where);  // if that is beyond max_nesting

class NodeMaker {
 public:
  // Fills in what follows from the node's operands.
  NodePtr make(Node node);

  // Each use of an expression gets its own copy of that expression's objects, and lets or
  // blueprints that use each other twice double the uses at every level. So an expression may be
  // used max_repeats times, and once more for each expression that the files spell out.
  void allow_for(const std::vector<Form>& file);
  void count_opening(const Node& file) { count_use(file, openings_); }
  void check_uses(const Node& graph) const;

 private:
  using UseCounts = std::map<std::tuple<const SourceText*, size_t, Op, std::string>, size_t>;
  // Hashes and compares nodes by all that their values, and the messages about them, depend on.
  struct ByExpression {
    size_t operator()(const NodePtr& node) const;
    bool operator()(const NodePtr& one, const NodePtr& other) const;
  };

  void count_use(const Node& node, UseCounts& counts) const;
  void count_all_uses(const Node& node, UseCounts& counts) const;

  // The first node with each key.
  std::unordered_set<NodePtr, ByExpression, ByExpression> expressions_;
  size_t node_count_ = 0;
  size_t text_size_ = 0;
  size_t allowed_uses_ = max_repeats;
  UseCounts openings_;
};

}  // namespace omos
