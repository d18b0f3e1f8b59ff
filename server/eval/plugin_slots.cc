// Finds the references that need a slot, and writes the code on both sides of one.
#include "server/eval/plugin_slots.h"

#include <algorithm>

#include "server/arch/assembly.h"
#include "server/eval/generate.h"
#include "server/eval/plugin_replay.h"
#include "server/eval/private_names.h"

namespace omos::modules {
namespace {

constexpr const char* slot_changer = "omos_change_slot";

// Plugins stay mapped at exit, so a slot is not emptied then. The image's destructors run first.
// ld.so's lock lets only one thread at a time change a slot.
constexpr std::string_view slots_text = R"(
int dprintf(int, const char*, ...);
void abort(void);

static struct { unsigned long count, sum; } definers[sizeof names / sizeof *names];
static int is_exiting;

__attribute__((destructor)) static void note_exit(void) { is_exiting = 1; }

static void refuse(int slot) {
  dprintf(2, definers[slot].count == 0
                 ? "omos: the original %s was called, but no loaded plugin defines it\n"
                 : "omos: the original %s was called, but several loaded plugins define it; "
                   "choose one with within\n",
          names[slot]);
  abort();
}

void omos_change_slot(int slot, routine* function, long change) {
  if (is_exiting && change < 0) return;
  definers[slot].count += change;
  definers[slot].sum += change * (unsigned long)function;
  routine* target = definers[slot].count == 1 ? (routine*)definers[slot].sum : refusals[slot];
  __atomic_store_n(&omos_slots[slot], target, __ATOMIC_RELEASE);
}
)";

std::string slots_source(const std::vector<PluginSlot>& slots) {
  std::string assembly;
  std::string functions;
  std::string names;
  std::string refusals;
  for (size_t i = 0; i < slots.size(); ++i) {
    assembly += arch::jump_through_table_assembly(slots[i].name, "omos_slots", i);
    functions += fmt::format("static void refuse_{0}(void) {{ refuse({0}); }}\n", i);
    names += c_literal(slots[i].made_from) + ", ";
    refusals += fmt::format("refuse_{}, ", i);
  }
  return fmt::format(R"(__asm__({0});
typedef void routine(void);
static void refuse(int slot);
{1}
static const char* const names[] = {{{2}}};
static routine* const refusals[] = {{{3}}};
__attribute__((used)) static routine* omos_slots[] = {{{3}}};
{4})",
                     c_literal(assembly), functions, names, refusals, slots_text);
}

bool makes_new_names(const RecipeStep* step) {
  if (step->kind != RecipeStep::Kind::change_symbols || !step->holds_plugin) return false;
  const Op op = step->node->op;
  return op == Op::copy_as || op == Op::rename || op == Op::rename_defs;
}

bool is_stock_definition(const Module& module, const Part& except, const std::string& name) {
  return std::ranges::any_of(module.parts, [&](const Part& part) {
    if (&part == &except || !part.unit->is_stock()) return false;
    const auto found = part.unit->symbols().find(name);
    return found != part.unit->symbols().end() && found->second.has_default;
  });
}

// A renaming cannot be run backwards. So this guesses which function of a plugin may get one of the
// `unbound` names: one that `user` replaces, or one whose name is the end of the new one.
std::set<std::string> likely_originals(const Part& user, const std::set<std::string>& unbound) {
  std::set<std::string> guesses;
  for (const std::string& name : unbound)
    for (size_t start = 1; start < name.size(); ++start) guesses.insert(name.substr(start));
  for (const auto& [symbol, facts] : user.unit->symbols()) {
    if (facts.function)
      guesses.insert(symbol);
    else if (facts.defined)
      guesses.erase(symbol);
  }
  return guesses;
}

// Tries the guesses on a plugin that defines them all.
std::vector<PluginSlot> slots_for(const Part& user, const std::set<std::string>& unbound,
                                  const Module& module, const Node& merge) {
  const Part plugin{.unit = Unit::with_functions(likely_originals(user, unbound)),
                    .origin = &merge};
  Module renamed;
  try {
    renamed = replay_names(module.plugins, plugin);
  } catch (const Error&) {
    return {};  // a guess got a name that is not allowed
  }
  std::vector<PluginSlot> slots;
  for (const Part& part : renamed.parts)
    for (const auto& [symbol, binding] : part.changes)
      for (const Alias& alias : binding.names)
        if (alias.name != symbol && unbound.contains(alias.name) &&
            !is_stock_definition(module, user, symbol))
          slots.push_back({alias.name, symbol});
  if (slots.empty()) return slots;
  // A weak reference stays null, since its user may test it.
  for (const ListedSymbol& symbol : list_symbols(user.unit->path))
    if (symbol.weak && !symbol.defined)
      std::erase_if(slots, [&](const PluginSlot& slot) {
        return slot.name == user.binding(symbol.name).reference;
      });
  return slots;
}

}  // namespace

std::vector<PluginSlot> wanted_slots(const Module& module, const Node& merge) {
  if (std::ranges::none_of(steps_of(module.plugins), makes_new_names) || !opens_plugins(module))
    return {};
  std::set<std::string> defined = module.defined_names();
  std::vector<PluginSlot> slots;
  for (const Part& part : module.parts) {
    const bool is_library = part.unit->kind == FileKind::shared_library;
    if (!part.unit->is_object() && !(is_library && part.named)) continue;
    std::set<std::string> unbound;
    for (const auto& [symbol, facts] : part.unit->symbols())
      if (std::string name = part.binding(symbol).reference;
          !facts.defined && !is_private(name) && !defined.contains(name))
        unbound.insert(std::move(name));
    if (unbound.empty()) continue;
    for (PluginSlot& slot : slots_for(part, unbound, module, merge))
      if (defined.insert(slot.name).second) slots.push_back(std::move(slot));
  }
  return slots;
}

void add_slots(Module& module, std::vector<PluginSlot> slots, const Node& merge,
               NodeEvaluator& evaluator) {
  const size_t number = evaluator.new_private_number();
  Module stubs = evaluator.compiled(
      {.language = "c", .text = slots_source(slots), .where = merge.where}, merge);
  const std::string changer = private_name(slot_changer, number);
  stubs.parts[0].changes[slot_changer] = {.names = {{changer}}, .reference = changer};
  merge_into(module, std::move(stubs), merge);
  add_step(module, {.kind = RecipeStep::Kind::fill_slots,
                    .node = &merge,
                    .number = number,
                    .slots = std::move(slots)});
}

Module with_slot_filler(Module module, const RecipeStep& step, NodeEvaluator& evaluator) {
  std::map<std::string, size_t> slot_numbers;
  for (const PluginSlot& slot : step.slots) slot_numbers.emplace(slot.name, slot_numbers.size());

  std::map<std::string, Binding> references{
      {slot_changer, {.reference = private_name(slot_changer, step.number)}}};
  std::string calls;
  for (Part& part : module.parts) {
    for (const auto& [symbol, facts] : part.unit->symbols()) {
      if (!facts.has_default) continue;
      for (const Alias& alias : part.binding(symbol).names) {
        const auto slot = slot_numbers.extract(alias.name);
        if (slot.empty()) continue;
        if (!facts.function)
          fail_at(step.node->where,
                  fmt::format("{} in {} is not a function, so the program cannot reach it as {}",
                              symbol, part.label(), alias.name),
                  "merge that library with the program");
        const std::string own = fmt::format("omos_original_{}", slot.mapped());
        const std::string shared = private_name(own, step.number);
        part.add_name(symbol, shared);
        references[own] = {.reference = shared};
        calls += fmt::format("  extern routine {0};\n  omos_change_slot({1}, {0}, change);\n", own,
                             slot.mapped());
      }
    }
  }
  if (calls.empty()) return module;

  const std::string source = fmt::format(R"(typedef void routine(void);
void omos_change_slot(int slot, routine* function, long change);
static void change_slots(long change) {{
{}}}
__attribute__((constructor)) static void fill(void) {{ change_slots(1); }}
__attribute__((destructor)) static void empty(void) {{ change_slots(-1); }}
)",
                                         calls);
  Module filler =
      evaluator.compiled({.language = "c", .text = source, .where = step.node->where}, *step.node);
  filler.parts[0].changes = std::move(references);
  merge_into(module, std::move(filler), *step.node);
  return module;
}

std::set<std::string> awaited_names(const PluginRecipe& recipe) {
  std::set<std::string> names;
  for (const RecipeStep* step : steps_of(recipe))
    for (const PluginSlot& slot : step->slots) names.insert(slot.made_from);
  return names;
}

}  // namespace omos::modules
