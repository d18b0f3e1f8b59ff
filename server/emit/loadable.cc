// ld.so binds a loaded library only to what the client exports. The client's other symbols come
// from a bridge: a small library that defines each as an IFUNC, whose resolver adds the symbol's
// value to the executable's base. So neither file depends on where one process has its executable.
#include "server/emit/loadable.h"

#include <algorithm>

#include "base/digest.h"
#include "proto/pseudo_variables.h"
#include "server/arch/assembly.h"
#include "server/elf/elf_file.h"
#include "server/emit/emitter.h"
#include "server/emit/stored_link.h"
#include "server/eval/context.h"

namespace omos {
namespace {

using namespace modules;
using Values = std::map<std::string, uint64_t>;

// Null if its file is no longer the one that is running, or is a blueprint.
std::shared_ptr<const ElfModule> open_client(const Evaluation& evaluation) {
  const std::string client = evaluation.variable(launch::client_variable);
  const size_t colon = client.find(":/");
  if (colon == std::string::npos) return nullptr;
  const std::string path = client.substr(colon + 1);
  evaluation.inputs->note(InputKind::content, path);
  if (::access(path.c_str(), R_OK) != 0 || ElfModule::probe(path).kind != ElfKind::module)
    return nullptr;
  const std::shared_ptr<const ElfModule> elf = ElfModule::open(path);
  return elf->build_id() == client.substr(0, colon) ? elf : nullptr;
}

// Those of the `wanted` names that only the client's full symbol table defines.
Values unexported_symbols(const ElfModule& client, std::set<std::string> wanted) {
  for (const DynamicSymbol& symbol : client.definitions()) wanted.erase(symbol.name);
  if (wanted.empty()) return {};
  const SymbolSection table = sections_of(client).symbols(SHT_SYMTAB);

  Values values;
  std::set<std::string> ambiguous;
  for (const Elf64_Sym symbol : table.entries) {
    if (symbol.st_shndx == SHN_UNDEF || symbol.st_shndx == SHN_ABS ||
        ELF64_ST_TYPE(symbol.st_info) > STT_FUNC || !table.names.contains(symbol.st_name))
      continue;
    const std::string name(table.names.at(symbol.st_name));
    if (!wanted.contains(name)) continue;
    if (!values.insert_or_assign(name, symbol.st_value).second) ambiguous.insert(name);
    // Global symbols follow the local ones, and win.
    if (ELF64_ST_BIND(symbol.st_info) != STB_LOCAL) ambiguous.erase(name);
  }
  if (!ambiguous.empty())
    fail("{} has several local symbols named {}; make the one that is meant global", client.path(),
         *ambiguous.begin());
  return values;
}

std::set<std::string> unbound_imports(const std::string& library, const Module& module) {
  // An obsolete version, like that of glibc's `step`, is no rival to the client's symbol.
  const std::set<std::string> defined = module.defined_names(&SymbolFacts::has_default);
  const ElfModule elf(library);
  std::set<std::string> names;
  for (const DynamicSymbol& symbol : elf.imports())
    if (symbol.version.empty() && !defined.contains(symbol.name)) names.insert(symbol.name);
  return names;
}

// The library finds it, already loaded, by its soname.
LinkInput link_bridge(const Values& values, const Node& root, const Evaluation& evaluation) {
  std::string text = ".text\n";
  for (const auto& [name, value] : values) text += arch::executable_symbol_assembly(name, value);
  LinkRequest request{.kind = OutputKind::shared};
  request.inputs = {
      {.path = compile({.language = "plain-asm", .text = text, .where = root.where}, evaluation)}};
  request.soname = fmt::format("omos-client.{}.so", digest_of(text).substr(0, 32));
  request.soname_as_version = true;  // or ld.so would prefer such a version
  return {.path = link_to_store(request, "client.so", evaluation).file};
}

// ld.so takes a library's own address as a hint, and no more.
std::optional<uint64_t> preferred_address(const Module& module, const Node& root) {
  std::optional<uint64_t> address;
  for (const Part& part : module.parts) {
    if (!part.constraints) continue;
    const Wish& required = part.constraints->required;
    if (required.text || required.data || !required.avoid.empty())
      fail_at(root.operands[0]->where,
              "an address cannot be required in a program that is already running",
              "take \"require\" out");
    if (!part.unit->is_stock() && part.constraints->preferred.text)
      address = align_down(part.constraints->preferred.text->value, page_size);
  }
  return address;
}

}  // namespace

bool asks_for_loadable(const Evaluation& evaluation) {
  return !evaluation.variable(launch::client_variable).empty();
}

Loadable evaluate_loadable(const std::string& file, const Evaluation& evaluation) {
  const NodePtr graph = graph_of_text(file, evaluation.variable(launch::text_variable),
                                      evaluation.variable(launch::wrapper_variable), evaluation);
  Evaluator evaluator(evaluation);
  Module module = evaluator.library_implementation(*graph);
  evaluator.add_library_runtime(module, *graph->operands[0]);
  Emitter emitter(module, *graph, evaluator);
  LibraryShape shape{.name = "loadable", .base_address = preferred_address(module, *graph)};
  Loadable loadable{.files = {emitter.link_loadable(shape)}};

  const std::set<std::string> imports = unbound_imports(loadable.files[0], module);
  const std::shared_ptr<const ElfModule> client = open_client(evaluation);
  if (const Values values = client ? unexported_symbols(*client, imports) : Values{};
      !values.empty()) {
    shape.further_input = link_bridge(values, *graph, evaluation);
    loadable.files = {shape.further_input->path, emitter.link_library(shape)};
  }
  loadable.warnings = evaluator.warnings();
  return loadable;
}

}  // namespace omos
