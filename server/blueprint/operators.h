// The table of built-in operators.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace omos {

enum class Op {
  // Values.
  word,
  string,
  integer,
  list,
  // These become a string or a list while the graph is built.
  concat,
  glob,
  pkg_config,
  pkg_config_flags,
  // Modules.
  file,
  blueprint,
  it,
  merge,
  override,
  freeze,
  restrict,
  project,
  hide,
  show,
  copy_as,
  rename,
  rename_defs,
  rename_refs,
  initializers,
  source,
  stubs,
  within,
  library,
  constrain,
  specialize,
  multiplex,
  pass,
  plugins,
};

struct Operator {
  Op op;
  std::string_view name;
  // One letter an operand: t is text, f the name of a file that is no module, F a list of those,
  // v any value, m a module. ? makes the one before it optional, and * repeats it.
  std::string_view operands;
  std::string_view usage;
};

// With - for each _.
std::string operator_spelling(std::string_view name);
const Operator* find_operator(std::string_view name);
std::string_view operator_name(Op op);
std::vector<std::string> operator_names();

// The candidate that `name` is most likely a mistyping of; empty if none is close.
std::string closest_name(std::string_view name, const std::vector<std::string>& candidates);

}  // namespace omos
