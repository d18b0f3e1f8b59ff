// Evaluates a blueprint to the files that ld.so loads.
#include "server/emit/program.h"

#include <unordered_set>

#include "server/emit/emitter.h"
#include "server/emit/plugins/global_scope.h"
#include "server/emit/plugins/graph_digest.h"
#include "server/emit/plugins/reach_table.h"
#include "server/eval/context.h"

namespace omos {
namespace {

using namespace modules;

bool has_node(const Node& graph, bool (*test)(const Node&)) {
  std::unordered_set<const Node*> seen;
  for (std::vector<const Node*> pending{&graph}; !pending.empty();) {
    const Node& node = *pending.back();
    pending.pop_back();
    if (test(node)) return true;
    for (const NodePtr& operand : node.operands)
      if (seen.insert(operand.get()).second) pending.push_back(operand.get());
  }
  return false;
}

// One stock file that no operator has looked into. Some libraries, such as libc, can be run.
bool runs_as_it_is(const Module& module) {
  if (module.parts.size() != 1 || !module.parts[0].lacks_needs) return false;
  const Unit& unit = *module.parts[0].unit;
  return unit.kind == FileKind::executable || unit.is_interpreter() ||
         !unit.elf().interpreter().empty();
}

// A blueprint may name a link to a wrapper, such as xzcat to that of xz. The program then runs by
// its own link of that name. The loader does the same for a link that it is started by.
void pass_on_link_name(const Part& part, InputLog& inputs, Program& program) {
  const Inclusion* wrapper = part.origin->inclusion.get();
  if (wrapper == nullptr || !wrapper->parent || wrapper->used_as == name_of(wrapper->path) ||
      name_of(wrapper->path) != name_of(program.name))
    return;
  const std::string link = path_from(folder_of(program.executable), wrapper->used_as);
  if (inputs.note(InputKind::location, link).real_path == program.identity) program.name = link;
}

void name_after(const Part& part, InputLog& inputs, Program& program) {
  const bool is_spelled = part.origin->op == Op::file && part.origin->path == part.unit->path;
  program.executable = part.unit->path;
  program.name = is_spelled ? part.origin->text : part.unit->path;
  program.identity = part.unit->real_path;
  pass_on_link_name(part, inputs, program);
}

}  // namespace

// The other operators leave wishes for the image, or files that go with it. And ld.so takes $ORIGIN
// to be the folder of the file that was executed.
bool modules::suits_linked_file(const Node& graph, const Evaluation& evaluation) {
  const auto is_for_images = [](const Node& node) {
    return node.op == Op::constrain || node.op == Op::specialize || node.op == Op::multiplex ||
           node.op == Op::pass || node.op == Op::plugins;
  };
  const auto has_token = [&](const char* name) {
    return evaluation.variable(name).find('$') != std::string::npos;
  };
  return !has_node(graph, is_for_images) && !has_relative_root(evaluation) &&
         !has_token("LD_LIBRARY_PATH") && !has_token("LD_PRELOAD") &&
         evaluation.variable(launch::wrapper_variable).empty();
}

bool modules::only_merges(const Node& graph) {
  return !has_node(graph, [](const Node& node) {
    return node.op > Op::merge && node.op != Op::source && node.op != Op::library;
  });
}

Program evaluate_program(const std::string& file, const Evaluation& evaluation) {
  const NodePtr graph = graph_of(file, evaluation);
  Evaluator evaluator(evaluation);
  return program_of(evaluator.evaluate(*graph), *graph, evaluator);
}

Program modules::program_of(Module module, const Node& graph, Evaluator& evaluator) {
  const Evaluation& evaluation = evaluator.evaluation();
  const std::string digest = graph_digest(graph, evaluator);
  Program program;
  if (runs_as_it_is(module)) {
    name_after(module.parts[0], *evaluation.inputs, program);
    add_wishes(module, "", evaluator, program);
    for (Specialization& specialization : program.specializations) specialization.modules.clear();
    for (PluginPass& pass : program.plugin_passes) pass.modules.clear();
  } else {
    evaluator.store().add_needed(module);
    const Part* stock = module.executable();
    export_interposers_to_plugins(module);
    Emitter emitter(module, graph, evaluator);
    program = emitter.program();
    program.is_relinkable = emitter.makes_one_file() && suits_linked_file(graph, evaluation);
    program.plugin_reach = plugin_reach_of(module);
    program.identity = real_path(graph.path);
    if (stock != nullptr) name_after(*stock, *evaluation.inputs, program);
  }
  program.graph_digest = digest;
  program.changes_behaviour |= evaluator.verified_a_file() || !program.plugin_passes.empty() ||
                               !program.plugin_reach.empty();
  program.named_plugins = evaluator.named_plugins;
  program.warnings = evaluator.warnings();
  program.compiler_warnings = evaluator.compiler_warnings();
  return program;
}

}  // namespace omos
