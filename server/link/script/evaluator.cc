// The arithmetic and the functions of scripts, as GNU ld's manual gives them.
#include "server/link/script/evaluator.h"

#include <bit>

#include "server/link/script/matching.h"

namespace omos::linker {
namespace {

using Kind = ScriptValue::Kind;

// Scripts may align to any number.
uint64_t round_up(uint64_t value, uint64_t multiple) {
  return multiple <= 1 ? value : (value + multiple - 1) / multiple * multiple;
}

std::optional<bool> comparison(std::string_view sign, uint64_t a, uint64_t b) {
  if (sign == "==") return a == b;
  if (sign == "!=") return a != b;
  if (sign == "<") return a < b;
  if (sign == ">") return a > b;
  if (sign == "<=") return a <= b;
  if (sign == ">=") return a >= b;
  if (sign == "&&") return a != 0 && b != 0;
  if (sign == "||") return a != 0 || b != 0;
  return std::nullopt;
}

uint64_t calculation(std::string_view sign, uint64_t a, uint64_t b) {
  if (sign == "+") return a + b;
  if (sign == "-") return a - b;
  if (sign == "*") return a * b;
  if (sign == "&") return a & b;
  if (sign == "|") return a | b;
  if (sign == "^") return a ^ b;
  if (sign == "<<") return a << b % 64;
  if (sign == ">>") return a >> b % 64;
  if (sign == "MAX") return std::max(a, b);
  if (sign == "MIN") return std::min(a, b);
  if (sign == "ALIGN") return round_up(a, b);
  // Division is signed, and its one overflow is a trap.
  if (b == 0 || b == UINT64_MAX) return sign == "/" ? a * b : 0;
  const auto dividend = static_cast<int64_t>(a);
  return sign == "/" ? dividend / static_cast<int64_t>(b) : dividend % static_cast<int64_t>(b);
}

uint64_t start_of(const ScriptValue& value) {
  return value.section != nullptr ? value.section->address : 0;
}

}  // namespace

void ScriptEvaluator::begin_pass(Stage stage) {
  stage_ = stage;
  assigned_.clear();
  dot = 0;
  in_section = in_relro = ends_relro = false;
  section = nullptr;
}

void ScriptEvaluator::complain(const ScriptPlace& place, std::string_view cause) const {
  if (stage_ == Stage::settled) linker_.report(fmt::format("{}: {}", place.describe(), cause));
}

const MemoryRegion* ScriptEvaluator::region_named(const ScriptPlace& place,
                                                  std::string_view name) const {
  const auto found = linker_.script.region_numbers.find(name);
  if (found != linker_.script.region_numbers.end()) return &linker_.script.regions[found->second];
  complain(place, fmt::format("there is no memory region {}", name));
  return nullptr;
}

// What an input made of the symbol, whether the script replaces that or not.
const Symbol* ScriptEvaluator::input_definition(const Symbol* symbol) const {
  if (const auto found = linker_.script_symbols.find(symbol); found != linker_.script_symbols.end())
    symbol = &found->second.replaced;
  return symbol != nullptr && symbol->defined_here() ? symbol : nullptr;
}

ScriptValue ScriptEvaluator::symbol_value(const Expression& expression) {
  if (expression.text == ".") {
    if (linker_.relocatable() && !in_section)
      complain(expression.place, "under -r, `.` has a value only within a section");
    return here(dot);
  }
  const Symbol* named = linker_.symbols.find(expression.text);
  const Symbol* symbol = assigned_.contains(named) ? nullptr : input_definition(named);
  ScriptValue value;
  if (symbol == nullptr && linker_.script_symbols.contains(named)) {
    value = values_[named];
  } else if (symbol == nullptr || symbol->dead() || (symbol->common && linker_.relocatable())) {
    complain(expression.place, fmt::format("undefined symbol: {}\n  add the object that defines it",
                                           expression.text));
  } else if (symbol->section == nullptr) {
    value = {symbol->value, Kind::absolute};
  } else if (stage_ == Stage::before_layout || symbol->section->output == nullptr) {
    value.kind = Kind::in_section;
  } else {
    value = {symbol->address(), Kind::in_section, symbol->section->output};
  }
  if (in_section && value.kind == Kind::absolute) value.kind = Kind::number;
  return value;
}

ScriptValue ScriptEvaluator::arithmetic(const Expression& expression) {
  const std::string& sign = expression.text;
  ScriptValue a = evaluate(expression.operands[0]);
  ScriptValue b = evaluate(expression.operands[1]);
  const bool both_move = a.kind == Kind::in_section && b.kind == Kind::in_section;
  ScriptValue result = a.kind >= b.kind ? a : b;
  // Within a section, a number works on an address's offset.
  uint64_t start = 0;
  if (in_section && result.kind == Kind::in_section && std::min(a.kind, b.kind) == Kind::number) {
    start = start_of(result);
    (a.kind == Kind::in_section ? a : b).number -= start;
  }
  if (const std::optional<bool> truth = comparison(sign, a.number, b.number))
    return {*truth ? 1U : 0};
  if (b.number == 0 && (sign == "/" || sign == "%")) complain(expression.place, "division by zero");
  const bool picks = sign == "MAX" || sign == "MIN";
  result.number = calculation(sign, a.number, b.number) + start;
  if (both_move && picks) return result.number == a.number ? a : b;
  if (both_move || (sign == "-" && a.kind == Kind::absolute && b.kind != Kind::number) ||
      (!in_section && (sign == "%" || (sign == "-" && b.kind == Kind::in_section))))
    return {result.number};
  return result;
}

// The functions that take a name.
ScriptValue ScriptEvaluator::query(const Expression& expression) {
  const std::string& function = expression.text;
  const std::string& name = expression.argument;
  if (function == "DEFINED") {
    const Symbol* symbol = linker_.symbols.find(name);
    return {assigned_.contains(symbol) || input_definition(symbol) != nullptr ||
                    (symbol != nullptr && symbol->from_library())
                ? 1U
                : 0};
  }
  if (function == "CONSTANT") {
    if (name != "MAXPAGESIZE" && name != "COMMONPAGESIZE")
      complain(expression.place, fmt::format("there is no constant {}", name));
    return {name == "MAXPAGESIZE" ? linker_.request.max_page_size
                                  : linker_.request.common_page_size};
  }
  if (function == "SEGMENT_START") {
    const auto& given = linker_.request.section_addresses;
    if (name == "text-segment" && linker_.request.base_address)
      return {*linker_.request.base_address};
    const auto found = given.find("." + name);
    return found != given.end() ? ScriptValue{found->second} : evaluate(expression.operands[0]);
  }
  if (function == "ORIGIN" || function == "LENGTH") {
    const MemoryRegion* region = region_named(expression.place, name);
    if (region == nullptr) return {};
    if (++region_depth_ > 8) expression.place.complain("memory regions are defined by each other");
    const uint64_t value = number(function == "ORIGIN" ? region->origin : region->length);
    --region_depth_;
    return {value, function == "ORIGIN" ? Kind::absolute : Kind::number};
  }
  OutputSection* named = find_described(linker_, name);
  if (named == nullptr && (function != "SIZEOF" || linker_.script.replaces_default()))
    complain(expression.place, fmt::format("there is no output section {}", name));
  if (named == nullptr) return {0, function == "ADDR" ? Kind::in_section : Kind::number};
  if (function == "ADDR") return {named->address, Kind::in_section, named};
  if (function == "LOADADDR") return {named->load_address, Kind::absolute};
  return {function == "SIZEOF" ? named->size : named->alignment};
}

ScriptValue ScriptEvaluator::call(const Expression& expression) {
  const std::string& function = expression.text;
  if (function == "SIZEOF_HEADERS") return {headers_size};
  ScriptValue first = evaluate(expression.operands[0]);
  if (function == "?") return evaluate(expression.operands[first.number != 0 ? 1 : 2]);
  if (function == "!") return {first.number == 0 ? 1U : 0};
  if (function == "-") return {-first.number};
  if (function == "~") return {~first.number};
  if (function == "LOG2CEIL")
    return {first.number <= 1 ? 0 : static_cast<uint64_t>(std::bit_width(first.number - 1))};
  if (function == "ALIGN" || function == "BLOCK" || function == "NEXT")
    return here(round_up(dot, first.number));
  if (function == "ASSERT" && first.number == 0) complain(expression.place, expression.argument);
  // As in GNU ld, an address stays right wherever the output is loaded.
  if (function == "ABSOLUTE" && (first.kind != Kind::in_section || !linker_.position_independent()))
    return {first.number, Kind::absolute};
  if (function == "DATA_SEGMENT_ALIGN") {
    in_relro = linker_.request.relro;
    return here(round_up(dot, first.number) + (dot & (first.number - 1)));
  }
  if (function != "DATA_SEGMENT_RELRO_END") return first;
  // ld.so protects whole pages only.
  ends_relro = std::exchange(in_relro, false);
  return here(round_up(number(expression.operands[1]), ends_relro ? page_size : 1));
}

ScriptValue ScriptEvaluator::evaluate(const Expression& expression) {
  if (expression.kind == Expression::Kind::number) return {expression.number};
  if (expression.kind == Expression::Kind::symbol) return symbol_value(expression);
  if (!expression.argument.empty() && expression.text != "ASSERT") return query(expression);
  const bool is_binary = expression.operands.size() == 2 && !expression.text.starts_with("DATA_");
  return is_binary ? arithmetic(expression) : call(expression);
}

ScriptValue ScriptEvaluator::address(const Expression& expression) {
  const ScriptValue value = evaluate(expression);
  if (value.kind != Kind::number) return value;
  return in_section ? here(start_of(here(0)) + value.number)
                    : ScriptValue{value.number, Kind::absolute};
}

void ScriptEvaluator::assign(const Assignment& assignment) {
  if (assignment.symbol.empty()) {
    evaluate(assignment.value);
    return;
  }
  Symbol* symbol = linker_.symbols.find(assignment.symbol);
  const auto known = linker_.script_symbols.find(symbol);
  if (known == linker_.script_symbols.end() ||
      (assignment.provided && known->second.provider != &assignment))
    return;
  const ScriptValue value = address(assignment.value);
  known->second.last = &assignment;
  values_[symbol] = value;
  assigned_.insert(symbol);
}

std::optional<std::string> ScriptEvaluator::end_pass() {
  const Symbol* changed = nullptr;
  for (auto& [key, known] : linker_.script_symbols) {
    Symbol& symbol = *known.symbol;
    const ScriptValue value = values_[key];
    if (std::exchange(last_values_[key], value) != value &&
        (changed == nullptr || symbol.name() < changed->name()))
      changed = &symbol;
    // Relocations are scanned in the belief that this does not change.
    if (linker_.position_independent() && known.last != nullptr &&
        (value.kind == Kind::in_section) != (symbol.section != nullptr))
      complain(
          known.last->value.place,
          fmt::format("whether {} is an address depends on the layout, so it cannot be relocated",
                      symbol.name()));
    if (stage_ == Stage::before_layout) {
      symbol.section = value.kind == Kind::in_section ? known.place : nullptr;
    } else if (symbol.section == nullptr) {
      symbol.value = value.number;
    } else {
      known.place->output = value.section != nullptr ? value.section : linker_.outputs.front();
      known.place->offset = value.number - known.place->output->address;
    }
  }
  return changed != nullptr ? std::optional(std::string(changed->name())) : std::nullopt;
}

}  // namespace omos::linker
