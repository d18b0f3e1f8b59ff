// Defines the symbols that scripts and --defsym assign.
#include <set>

#include "server/link/passes.h"
#include "server/link/resolve.h"
#include "server/link/script/evaluator.h"
#include "server/link/script/parse.h"

namespace omos::linker {
namespace {

// In the order written. `visit` is also told whether it stands within an output section.
void for_each_assignment(const Linker& linker,
                         const std::function<void(const Assignment&, bool)>& visit) {
  const auto visit_all = [&](const std::vector<Statement>& statements) {
    for (const Statement& statement : statements) {
      if (const auto* assignment = std::get_if<Assignment>(&statement)) {
        visit(*assignment, false);
        continue;
      }
      for (const auto& item : std::get<const OutputRule*>(statement)->body)
        if (const auto* inner = std::get_if<Assignment>(&item)) visit(*inner, true);
    }
  };
  for (const Assignment& assignment : linker.requested_assignments) visit(assignment, false);
  for (const Insertion& insertion : linker.script.insertions) visit_all(insertion.statements);
  visit_all(linker.script.statements);
}

// Those that are not the values of assignments.
void for_each_other_expression(const LinkScript& script,
                               const std::function<void(const Expression&)>& visit) {
  for (const OutputRule& output : script.outputs) {
    for (const auto* part :
         {&output.address, &output.load_address, &output.alignment, &output.member_alignment})
      if (*part) visit(**part);
    for (const auto& item : output.body)
      if (const auto* datum = std::get_if<Datum>(&item)) visit(datum->value);
  }
  for (const MemoryRegion& region : script.regions) {
    visit(region.origin);
    visit(region.length);
  }
}

bool names_symbol(const Assignment& assignment) {
  return !assignment.symbol.empty() && assignment.symbol != ".";
}

void for_each_symbol_in(const Expression& expression,
                        const std::function<void(const std::string&)>& visit) {
  for_each_term(expression, [&](const Expression& term) {
    if (term.kind == Expression::Kind::symbol && term.text != ".") visit(term.text);
  });
}

ScriptSymbol& take_over(Linker& linker, const Assignment& assignment) {
  Symbol& symbol = linker.symbol_named(assignment.symbol);
  const auto [known, is_new] = linker.script_symbols.try_emplace(&symbol);
  if (assignment.hidden) restrict_visibility(symbol, STV_HIDDEN);
  if (!is_new) return known->second;
  known->second = {&symbol, &linker.new_section(0, 1)};
  if (symbol.file != nullptr) {
    known->second.replaced = symbol;
    linker.roots.push_back(&known->second.replaced);
  }
  undefine(symbol);
  define(linker, symbol, {});
  symbol.in_object = true;
  return known->second;
}

// A provided symbol may be used by nothing but the value of another.
void provide_what_is_used(Linker& linker) {
  std::unordered_map<const Symbol*, const Assignment*> offered;
  std::vector<Symbol*> used;
  for_each_assignment(linker, [&](const Assignment& assignment, bool) {
    if (!assignment.provided) return;
    Symbol& symbol = linker.symbol_named(assignment.symbol);
    if (offered.emplace(&symbol, &assignment).second && (symbol.in_object || symbol.in_library))
      used.push_back(&symbol);
  });
  for (size_t next = 0; next < used.size(); ++next) {
    const auto offer = offered.find(used[next]);
    if (offer == offered.end() || used[next]->defined_here()) continue;
    take_over(linker, *offer->second).provider = offer->second;
    for_each_symbol_in(offer->second->value, [&](const std::string& name) {
      used.emplace_back(&linker.symbol_named(name))->in_object = true;
    });
  }
}

}  // namespace

bool is_provided(const Linker& linker, std::string_view name) {
  bool found = false;
  for_each_assignment(
      linker, [&](const Assignment& assignment, bool) { found |= assignment.symbol == name; });
  return found;
}

void enter_script_names(Linker& linker) {
  for (const auto& [name, text] : linker.request.defined) {
    ScriptReader reader(text, fmt::format("--defsym {}={}", name, text), Words::expression, 0);
    linker.requested_assignments.push_back({name, read_expression(reader)});
    if (!reader.at_end()) reader.complain_of_token("an operator");
  }
  // A value that asks what the inputs say of a symbol, as `a = DEFINED(a) ? a : 1`, must see that.
  std::set<std::string, std::less<>> consulted;
  const auto use = [&](const Expression& expression, bool search_archives) {
    for_each_term(expression, [&](const Expression& term) {
      if (term.text == "DEFINED") consulted.insert(term.argument);
      linker.uses_header_size |= term.text == "SIZEOF_HEADERS";
    });
    for_each_symbol_in(expression, [&](const std::string& name) {
      consulted.insert(name);
      add_root(linker, name, search_archives);
    });
  };
  for_each_assignment(linker, [&](const Assignment& assignment, bool) {
    use(assignment.value, !assignment.provided);
    if (!names_symbol(assignment) || assignment.provided) return;
    add_root(linker, assignment.symbol, false);
    if (!consulted.contains(assignment.symbol))
      define(linker, linker.symbol_named(assignment.symbol), {});
  });
  for_each_other_expression(linker.script,
                            [&](const Expression& expression) { use(expression, true); });
}

// An assignment replaces an input's definition, and a PROVIDE fills in for a missing one. This
// settles which symbols are the script's. Their values come with the layout.
void define_script_symbols(Linker& linker) {
  for_each_assignment(linker, [&](const Assignment& assignment, bool) {
    if (names_symbol(assignment) && !assignment.provided) take_over(linker, assignment);
  });
  provide_what_is_used(linker);
}

// A relocation against an address differs from one against a constant, and relocations are scanned
// before there is a layout. This evaluates the script without one, only to learn which is which.
void classify_script_symbols(Linker& linker) {
  if (linker.script_symbols.empty()) return;
  ScriptEvaluator evaluator(linker);
  for (int pass = 0; pass < most_layout_passes; ++pass) {
    evaluator.begin_pass(ScriptEvaluator::Stage::before_layout);
    for_each_assignment(linker, [&](const Assignment& assignment, bool in_section) {
      if (!names_symbol(assignment)) return;
      evaluator.in_section = in_section;
      evaluator.assign(assignment);
      // Another name for a function is a function.
      Symbol& symbol = linker.symbol_named(assignment.symbol);
      const Symbol* source = assignment.value.kind == Expression::Kind::symbol
                                 ? linker.symbols.find(assignment.value.text)
                                 : nullptr;
      if (source != nullptr && linker.script_symbols.contains(&symbol)) symbol.type = source->type;
    });
    if (!evaluator.end_pass()) break;
  }
}

}  // namespace omos::linker
