// The built-in operators, and suggestions for mistyped names.
#include "server/blueprint/operators.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace omos {
namespace {

constexpr Operator operators[] = {
    {Op::list, "list", "v*", "(list X...)"},
    {Op::concat, "concat", "t*", "(concat TEXT...)"},
    {Op::glob, "glob", "t", "(glob PATTERN)"},
    {Op::pkg_config, "pkg-config", "tt*", "(pkg-config NAME...)"},
    {Op::pkg_config_flags, "pkg-config-flags", "tt*", "(pkg-config-flags NAME...)"},
    {Op::merge, "merge", "mm*", "(merge M...)"},
    {Op::override, "override", "mm", "(override A B)"},
    {Op::freeze, "freeze", "tm", "(freeze RE M)"},
    {Op::restrict, "restrict", "tm", "(restrict RE M)"},
    {Op::project, "project", "tm", "(project RE M)"},
    {Op::hide, "hide", "tm", "(hide RE M)"},
    {Op::show, "show", "tm", "(show RE M)"},
    {Op::copy_as, "copy-as", "ttm", "(copy-as RE NEW M)"},
    {Op::rename, "rename", "ttm", "(rename RE NEW M)"},
    {Op::rename_defs, "rename-defs", "ttm", "(rename-defs RE NEW M)"},
    {Op::rename_refs, "rename-refs", "ttm", "(rename-refs RE NEW M)"},
    {Op::initializers, "initializers", "t?m", "(initializers [NAME] M)"},
    {Op::source, "source", "tvv?", "(source LANG TEXT [FLAGS])"},
    {Op::stubs, "stubs", "ttm", "(stubs RE TEMPLATE M)"},
    {Op::within, "within", "tmm", "(within RE X M)"},
    {Op::library, "library", "t", "(library NAME)"},
    {Op::constrain, "constrain", "vm", "(constrain SPEC M)"},
    {Op::specialize, "specialize", "tv?m", "(specialize KIND [ARGS] M)"},
    {Op::multiplex, "multiplex", "vv*", "(multiplex P...)"},
    {Op::pass, "pass", "fv?m", "(pass FILE [ARGS] M)"},
    {Op::plugins, "plugins", "Fm", "(plugins (list FILE...) M)"},
};

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (c == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string operator_spelling(std::string_view name) {
  std::string spelling(name);
  std::replace(spelling.begin(), spelling.end(), '_', '-');
  return spelling;
}

const Operator* find_operator(std::string_view name) {
  const std::string spelling = operator_spelling(name);
  for (const Operator& entry : operators)
    if (entry.name == spelling) return &entry;
  return nullptr;
}

std::string_view operator_name(Op op) {
  for (const Operator& entry : operators)
    if (entry.op == op) return entry.name;
  return {};
}

std::vector<std::string> operator_names() {
  std::vector<std::string> names{"let", "in-folder"};
  for (const Operator& entry : operators) names.emplace_back(entry.name);
  return names;
}

std::string closest_name(std::string_view name, const std::vector<std::string>& candidates) {
  std::string lowered(name.substr(0, 100));
  for (char& c : lowered) c = c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
  std::string closest;
  size_t least = name.size() < 4 ? 2 : 3;
  for (const std::string& candidate : candidates) {
    if (const size_t distance = edit_distance(lowered, candidate); distance < least) {
      least = distance;
      closest = candidate;
    }
  }
  return closest;
}

}  // namespace omos
