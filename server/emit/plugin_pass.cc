// (pass FILE [ARGS] M). Evaluation only marks the parts of M and gets FILE ready to be loaded; the
// pass itself runs later, on the image, in server/passes/plugins.
#include <algorithm>

#include "server/emit/emitter.h"
#include "server/eval/arguments.h"

namespace omos::modules {
namespace {

// Empty unless the file is source text.
std::string language_of(const std::string& path) {
  if (path.ends_with(".c")) return "c";
  return path.ends_with(".cc") || path.ends_with(".cpp") || path.ends_with(".cxx") ? "c++" : "";
}

std::vector<std::string> arguments_of(const Node& pass) {
  std::vector<std::string> arguments;
  if (pass.operands.size() != 3) return arguments;
  for (const Node* item : items_of(*pass.operands[1])) {
    if (item->op > Op::integer)
      fail_at(item->where, "a pass's arguments are strings", "write (pass FILE (list ARG...) M)");
    arguments.push_back(item->text);
  }
  return arguments;
}

std::string pass_library(const Node& node, Evaluator& evaluator) {
  const Node& file = *node.operands[0];
  if (!S_ISREG(evaluator.evaluation().inputs->note(InputKind::content, file.path).stamp.mode))
    fail_at(file.where, file.path + " is not a file", "name a shared library or a source file");
  const std::string language = language_of(file.path);
  if (language.empty()) return file.path;

  Module module = evaluator.compiled({.language = language,
                                      .path = file.path,
                                      .flags = {"-I", installation_folder() + "/include"},
                                      .folder = folder_of(file.path),
                                      .where = node.where},
                                     node);
  if (language == "c++") evaluator.add_system_library(module, "stdc++", node);
  evaluator.add_system_library(module, "m", node);
  evaluator.add_library_runtime(module, node);
  return Emitter(std::move(module), node, evaluator).link_library({.name = "pass"});
}

}  // namespace

Module plugin_pass(const Node& node, Evaluator& evaluator) {
  if (evaluator.surroundings().makes_ordinary_file)
    fail_at(node.where, "a pass changes an image, and this is linked into an ordinary file",
            "run the blueprint itself, with the pass outside any \"lib-dynamic\"");
  Module module = evaluator.evaluate(*node.operands.back());
  // An expression is one pass, even if `within` or other surroundings evaluate it again.
  std::vector<PassUse>& uses = evaluator.plugin_passes;
  const size_t number =
      std::ranges::find(uses, node.key, [](const PassUse& use) { return use.node->key; }) -
      uses.begin();
  if (number == uses.size())
    uses.push_back({&node,
                    {pass_library(node, evaluator), node.text_at(0), node.where.describe(),
                     arguments_of(node)}});
  for (Part& part : module.parts) part.plugin_passes.insert(number);
  return module;
}

std::set<size_t> passes_of_link(const Module& module, const Evaluator& evaluator) {
  std::set<size_t> passes;
  for (const Part& part : module.parts)
    if (is_own_code(part)) passes.insert(part.plugin_passes.begin(), part.plugin_passes.end());
  for (const Part& part : module.parts)
    for (const size_t number : passes)
      if (is_own_code(part) && !part.plugin_passes.contains(number))
        fail_at(evaluator.plugin_passes[number].node->where,
                fmt::format("this pass would also change {}, which is linked into the same file",
                            part.label()),
                "put it around all the objects, or make its own a \"lib-constrained\" library");
  return passes;
}

std::vector<PluginPass> passes_of_program(const Module& module, const std::string& linked,
                                          const Evaluator& evaluator) {
  std::vector<PluginPass> passes;
  passes.reserve(evaluator.plugin_passes.size());
  for (const PassUse& use : evaluator.plugin_passes) passes.push_back(use.pass);
  for (const Part& part : module.parts)
    for (const size_t number : part.plugin_passes)
      if (part.unit->is_stock()) passes[number].modules.insert(part.unit->real_path);
  if (!linked.empty())
    for (const size_t number : passes_of_link(module, evaluator))
      passes[number].modules.insert(linked);
  for (size_t number = 0; number < passes.size(); ++number)
    if (passes[number].modules.empty())
      fail_at(evaluator.plugin_passes[number].node->where,
              "nothing of this pass's module is a file of the program",
              "put the pass around the whole program");
  return passes;
}

}  // namespace omos::modules
