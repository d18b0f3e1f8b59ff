// The m-graph: a blueprint with its names resolved and its lets and calls expanded.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "server/blueprint/names.h"
#include "server/blueprint/operators.h"
#include "server/blueprint/reader.h"

namespace omos {

struct Node;
using NodePtr = std::shared_ptr<const Node>;

// One use of a blueprint file.
struct Inclusion {
  std::string path;  // real
  std::shared_ptr<const Inclusion> parent;
  std::string used_as;  // the last part of the path that was named, which may be a link
};

// An operator's operands are those of its usage, with Op::list for a list of modules. An
// Op::blueprint has its body as its one operand.
struct Node {
  Op op = Op::list;
  std::string text;  // a value, or the name of a file or blueprint as it was spelled
  std::string path;  // of a file or blueprint, or of a string that is known to name one
  // An integer. For an Op::within and its Op::it: how many other withins bind an `it` there.
  uint64_t number = 0;
  std::vector<NodePtr> operands;
  Location where;
  std::shared_ptr<const Inclusion> inclusion;  // where it was written
  size_t tree_size = 1;                        // counting shared nodes each time they are used
  size_t height = 0;
  bool is_whole_file = false;  // a blueprint that its path alone stands for: it got no operands
  std::shared_ptr<const std::map<std::string, size_t>> programs;  // a multiplex's operands by name
  // The same for two nodes of a graph if they are the same expression with the same operands, as
  // when a blueprint is used twice.
  size_t key = 0;
  // The numbers of the `it`s that it uses and does not bind, sorted.
  std::vector<uint64_t> free_its;

  const std::string& text_at(size_t operand) const { return operands.at(operand)->text; }
};

// How often a blueprint may use one expression, beyond once for each expression that it spells out.
constexpr size_t max_repeats = 1000;

// What the graph must be told about the files that it names.
struct FileJudge {
  // The blueprint that a file holds; nothing if it is an input for the linker or loader.
  std::optional<std::string_view> (*find_blueprint)(Bytes contents);
  // Whether a script's interpreter is the loader, under another name.
  bool (*is_loader)(const std::string& path, InputLog& inputs);
  // The libraries' paths for an Op::pkg_config, and the flags for an Op::pkg_config_flags.
  std::function<std::vector<std::string>(const Node& call)> ask_pkg_config;
};

// `file` is absolute. `wrapper`, unless it is empty, is the text of a blueprint whose $1 that is.
NodePtr build_graph(const std::string& file, const Namespace& names, const FileJudge& judge,
                    InputLog& inputs, std::string_view wrapper = {});
// For a blueprint that is in no file.
NodePtr build_graph_of_text(const std::string& file, std::string_view text,
                            std::string_view wrapper, const Namespace& names,
                            const FileJudge& judge, InputLog& inputs);

}  // namespace omos
