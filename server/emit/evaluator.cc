// Hands the operators that make files to their own code, and adds what every library needs.
#include "server/emit/evaluator.h"

#include <algorithm>

#include "server/eval/arguments.h"

namespace omos::modules {
namespace {

// A client's static unwinder is hidden, so a library cannot count on its client for one.
bool lacks_unwinder(const Module& module) {
  bool is_wanted = false;
  for (const Part& part : module.parts) {
    const auto& symbols = part.unit->symbols();
    for (auto next = symbols.lower_bound("_Unwind_");
         next != symbols.end() && next->first.starts_with("_Unwind_"); ++next) {
      if (next->second.defined) return false;
      is_wanted |= !part.unit->is_stock();
    }
  }
  return is_wanted;
}

Module name_plugins(const Node& node, Evaluator& evaluator) {
  for (const Node* file : items_of(*node.operands[0])) {
    const FileStamp& stamp =
        evaluator.evaluation().inputs->note(InputKind::presence, file->path).stamp;
    if (!S_ISREG(stamp.mode) || ElfModule::probe(file->path).kind != ElfKind::module)
      fail_at(file->where, file->path + " is not a shared library",
              "name the files that the program gives to dlopen");
    if (std::ranges::count(evaluator.named_plugins, file->path) == 0)
      evaluator.named_plugins.push_back(file->path);
  }
  return evaluator.evaluate(*node.operands[1]);
}

}  // namespace

Module Evaluator::apply(const Node& node) {
  if (node.op == Op::multiplex) return multiplex(node, *this);
  if (node.op == Op::pass) return plugin_pass(node, *this);
  if (node.op == Op::plugins) return name_plugins(node, *this);
  const bool is_lazy = node.op == Op::specialize && node.text_at(0) == "lib-dynamic";
  if (!is_lazy && (node.op == Op::blueprint || !is_constrained_library(node)))
    return NodeEvaluator::apply(node);
  if (node.op == Op::specialize) check_specialization(node);
  return is_lazy ? lazy_library(node, *this) : constrained_library(node, *this);
}

void Evaluator::add_system_library(Module& module, const std::string& name, const Node& origin) {
  const auto path = find_library(name, LibrarySearch{.log = evaluation().inputs});
  if (!path)
    fail_at(origin.where, fmt::format("a library needs -l{}, which cannot be found", name),
            "install gcc and the C library's development files", Status::not_found);
  Module added = store().open(*path, origin);
  store().add_needed(added);
  std::erase_if(added.parts, [&](const Part& part) { return module.find(*part.unit) != nullptr; });
  merge_into(module, std::move(added), origin);
}

void Evaluator::add_library_runtime(Module& module, const Node& origin) {
  if (lacks_unwinder(module)) add_system_library(module, ":libgcc_s.so.1", origin);
  for (const char* name : {":crti.o", ":crtbeginS.o", "c", ":libgcc.a", ":crtendS.o", ":crtn.o"})
    add_system_library(module, name, origin);
}

}  // namespace omos::modules
