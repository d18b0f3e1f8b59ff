// Keys nodes by keeping one of each expression, and counts nodes, text and uses.
#include "server/blueprint/node_maker.h"

#include <algorithm>
#include <set>

namespace omos {
namespace {

constexpr size_t max_graph_text = 256 << 20;

auto expression_of(const Node& node) {
  static const Inclusion nowhere;
  const Inclusion& in = node.inclusion ? *node.inclusion : nowhere;
  return std::tuple_cat(std::tuple(node.where.offset, node.where.source.get(), node.op, node.number,
                                   node.is_whole_file, in.parent != nullptr),
                        std::tie(node.text, node.path, in.path, in.used_as));
}

std::vector<uint64_t> free_its_of(const Node& node) {
  std::set<uint64_t> its;
  for (const NodePtr& operand : node.operands)
    its.insert(operand->free_its.begin(), operand->free_its.end());
  if (node.op == Op::it) its.insert(node.number);
  if (node.op == Op::within) its.erase(node.number);
  return {its.begin(), its.end()};
}

}  // namespace

// The file that holds the outermost expression takes one level.
void refuse_depth(size_t depth, const Location& where) {
  if (depth > max_nesting + 1)
    fail_at(where, "more than 1000 levels of nesting", "merge takes any number of operands");
}

size_t NodeMaker::ByExpression::operator()(const NodePtr& node) const {
  size_t hash = std::hash<std::string>()(node->text) + node->where.offset +
                std::hash<const SourceText*>()(node->where.source.get());
  if (node->inclusion) hash += std::hash<std::string>()(node->inclusion->path);
  for (const NodePtr& operand : node->operands) hash = hash * 31 + operand->key;
  return hash;
}

bool NodeMaker::ByExpression::operator()(const NodePtr& one, const NodePtr& other) const {
  return expression_of(*one) == expression_of(*other) &&
         std::ranges::equal(one->operands, other->operands, {}, &Node::key, &Node::key);
}

NodePtr NodeMaker::make(Node node) {
  for (const NodePtr& operand : node.operands) {
    node.tree_size += operand->tree_size;
    node.height = std::max(node.height, operand->height + 1);
  }
  if (std::max(++node_count_, node.tree_size) > max_nodes)
    fail_at(node.where, "the m-graph has more than a million nodes", "use each operand less often");
  text_size_ += node.text.size();
  if (text_size_ > max_graph_text)
    fail_at(node.where, "the m-graph holds more than 256 MiB of text", "put the text in a file");
  refuse_depth(node.height, node.where);
  node.free_its = free_its_of(node);
  const auto made = std::make_shared<Node>(std::move(node));
  made->key = expressions_.size();
  made->key = (*expressions_.insert(made).first)->key;
  return made;
}

void NodeMaker::allow_for(const std::vector<Form>& file) {
  allowed_uses_ += file.size();
  for (const Form& form : file) allow_for(form.items);
}

void NodeMaker::count_use(const Node& node, UseCounts& counts) const {
  if (++counts[{node.where.source.get(), node.where.offset, node.op, node.path}] > allowed_uses_)
    fail_at(node.where, fmt::format("this is used more than {} times", allowed_uses_),
            "lets and operators that use an operand twice double its uses; nest fewer of them");
}

void NodeMaker::count_all_uses(const Node& node, UseCounts& counts) const {
  if (node.op >= Op::file && node.op != Op::it) count_use(node, counts);
  for (const NodePtr& operand : node.operands) count_all_uses(*operand, counts);
}

void NodeMaker::check_uses(const Node& graph) const {
  UseCounts counts;
  count_all_uses(graph, counts);
}

}  // namespace omos
