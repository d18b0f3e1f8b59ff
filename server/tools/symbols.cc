// nm and explain-symbol: which symbols a blueprint's module has, and what each is bound to.
#include <algorithm>

#include "base/text.h"
#include "server/emit/evaluator.h"
#include "server/emit/views/symbol_resolver.h"
#include "server/eval/context.h"
#include "server/tools/reports.h"

namespace omos::tools {

using namespace modules;

namespace {

struct EvaluatedFile {
  explicit EvaluatedFile(const ToolCall& call)
      : graph(graph_of(call.file(0), call.evaluation)),
        evaluator(call.evaluation),
        module(evaluator.evaluate_whole(*graph)) {
    refuse_duplicates(module, graph->where);
    yield_to_objects(module, *graph);
  }

  NodePtr graph;
  Evaluator evaluator;
  Module module;
};

// Whether the file itself uses the symbol. An object's uses of its own definitions are not known.
bool is_used(const Part& part, const std::string& symbol) {
  if (!part.unit->symbols().at(symbol).defined) return true;
  if (!part.unit->is_stock()) return false;
  const std::vector<uint32_t> indices = part.unit->elf().find_symbols(symbol);
  return std::any_of(indices.begin(), indices.end(),
                     [&](uint32_t index) { return part.unit->roles().at(index).relocated; });
}

std::optional<Definition> target_of(const SymbolResolver& resolver, const Part& part,
                                    const std::string& symbol) {
  if (part.unit->is_stock()) {
    const std::vector<DynamicSymbol>& symbols = part.unit->elf().symbols();
    for (size_t i = 1; i < symbols.size(); ++i)
      if (symbols[i].name == symbol && part.unit->roles()[i].relocated)
        return resolver.target(part, i);
  }
  // Objects also reach each other's hidden symbols, which the resolver does not list.
  const std::string name = part.binding(symbol).reference;
  for (const Part* other : resolver.order())
    if (!part.unit->is_stock() && !other->unit->is_stock())
      if (const auto facts = other->unit->symbols().find(name);
          facts != other->unit->symbols().end() && !facts->second.exported &&
          other->binding(name).shows(name))
        return Definition{other, name};
  return resolver.target(name);
}

void explain_definition(const Binding& binding, Json::Value& entry, std::string& text) {
  std::vector<std::string> visible;
  entry["visible_as"] = Json::arrayValue;
  for (const Alias& alias : binding.names)
    if (!is_private(alias.name)) entry["visible_as"].append(visible.emplace_back(alias.name));
  const bool is_hidden = visible.empty() && !binding.names.empty();
  text += visible.empty() ? fmt::format("  defined, but {}\n", is_hidden ? "hidden" : "removed")
                          : fmt::format("  defined, and visible as {}\n", join(visible, ", "));
}

void explain_reference(const Binding& binding, const std::optional<Definition>& target,
                       Json::Value& entry, std::string& text) {
  entry["frozen"] = is_private(binding.reference);
  entry["bound_to"] = Json::nullValue;
  if (!target) {
    text += fmt::format("  asks for {}, which nothing defines\n", public_name(binding.reference));
    return;
  }
  entry["bound_to"]["module"] = target->part->label();
  entry["bound_to"]["symbol"] = target->symbol;
  text += fmt::format("  {} to {} in {}\n", is_private(binding.reference) ? "frozen" : "bound",
                      target->symbol, target->part->label());
}

}  // namespace

ToolReport report_symbols(const ToolCall& call) {
  const EvaluatedFile evaluated(call);
  const SymbolResolver resolver(evaluated.module);
  std::set<std::string> defined;
  std::set<std::tuple<std::string, char, std::string>> rows;
  for (const Part& part : evaluated.module.parts) {
    for (const auto& [symbol, facts] : part.unit->symbols()) {
      for (const Alias& alias : part.binding(symbol).names) {
        defined.insert(alias.name);
        if (!is_private(alias.name))
          rows.emplace(alias.name, facts.function ? 'T' : 'D', part.label());
      }
    }
  }
  for (const Part& part : evaluated.module.parts) {
    for (const auto& [symbol, facts] : part.unit->symbols()) {
      const std::string name = part.binding(symbol).reference;
      if (!defined.contains(name) && !resolver.target(name) && is_used(part, symbol))
        rows.emplace(public_name(name), 'U', part.label());
    }
  }

  ToolReport report{.warnings = evaluated.evaluator.warnings()};
  Json::Value& list = report.json["symbols"] = Json::arrayValue;
  for (const auto& [name, letter, module] : rows) {
    Json::Value& entry = list.append(Json::objectValue);
    entry["name"] = name;
    entry["kind"] = letter == 'T' ? "function" : letter == 'D' ? "data" : "undefined";
    entry["module"] = module;
    report.text += fmt::format("{} {}\t{}\n", letter, name, module);
  }
  return report;
}

ToolReport explain_symbol(const ToolCall& call) {
  const EvaluatedFile evaluated(call);
  const SymbolResolver resolver(evaluated.module);
  const std::string& wanted = call.operands[1];
  const bool is_demangled = wanted.find_first_of("(:") != std::string::npos;
  const auto is_wanted = [&](const std::string& name) {
    return (is_demangled ? demangled(public_name(name)) : public_name(name)) == wanted;
  };

  ToolReport report{.warnings = evaluated.evaluator.warnings()};
  report.json["symbol"] = wanted;
  Json::Value& list = report.json["bindings"] = Json::arrayValue;
  for (const Part* part : resolver.order()) {
    for (const auto& [symbol, facts] : part->unit->symbols()) {
      const Binding binding = part->binding(symbol);
      const auto is_alias = [&](const Alias& alias) { return is_wanted(alias.name); };
      if (!is_wanted(symbol) && !is_wanted(binding.reference) &&
          std::none_of(binding.names.begin(), binding.names.end(), is_alias))
        continue;
      Json::Value& entry = list.append(Json::objectValue);
      entry["module"] = part->label();
      entry["symbol"] = symbol;
      entry["defined"] = facts.defined;
      entry["operators"] = Json::arrayValue;
      report.text += fmt::format("{} in {}\n", symbol, part->label());
      for (const Node* node : binding.history) {
        Json::Value& step = entry["operators"].append(Json::objectValue);
        step["operator"] =
            node->op == Op::blueprint ? "merge" : std::string(operator_name(node->op));
        step["at"] = node->where.source ? node->where.describe() : node->path;
        report.text +=
            fmt::format("  {} at {}\n", step["operator"].asString(), step["at"].asString());
      }
      if (facts.defined) explain_definition(binding, entry, report.text);
      if (is_used(*part, symbol))
        explain_reference(binding, target_of(resolver, *part, symbol), entry, report.text);
    }
  }
  if (list.empty())
    throw Error(Status::not_found,
                fmt::format("{}: no module defines or uses {}; `omosctl nm` lists the symbols",
                            call.operands[0], wanted));
  return report;
}

}  // namespace omos::tools
