// Parses a script's expressions, which are C's, and its assignments.
#include <algorithm>
#include <array>
#include <charconv>

#include "server/link/script/parse.h"

namespace omos::linker {
namespace {

constexpr size_t max_expression_depth = 200;

int precedence_of(std::string_view token) {
  constexpr auto levels = std::to_array<std::array<std::string_view, 4>>({{"||"},
                                                                          {"&&"},
                                                                          {"|"},
                                                                          {"^"},
                                                                          {"&"},
                                                                          {"==", "!="},
                                                                          {"<", ">", "<=", ">="},
                                                                          {"<<", ">>"},
                                                                          {"+", "-"},
                                                                          {"*", "/", "%"}});
  for (size_t level = 0; level < levels.size() && !token.empty(); ++level)
    if (std::ranges::count(levels[level], token) != 0) return level + 1;
  return 0;
}

struct Function {
  std::string_view name;
  bool takes_name;
  size_t least_operands;
  size_t most_operands;
};

constexpr auto functions = std::to_array<Function>({
    {"ABSOLUTE", false, 1, 1},
    {"ADDR", true, 0, 0},
    {"ALIGN", false, 1, 2},
    {"ALIGNOF", true, 0, 0},
    {"BLOCK", false, 1, 1},
    {"CONSTANT", true, 0, 0},
    {"DATA_SEGMENT_ALIGN", false, 2, 2},
    {"DATA_SEGMENT_END", false, 1, 1},
    {"DATA_SEGMENT_RELRO_END", false, 2, 2},
    {"DEFINED", true, 0, 0},
    {"LENGTH", true, 0, 0},
    {"LOADADDR", true, 0, 0},
    {"LOG2CEIL", false, 1, 1},
    {"MAX", false, 2, 2},
    {"MIN", false, 2, 2},
    {"NEXT", false, 1, 1},
    {"ORIGIN", true, 0, 0},
    {"SEGMENT_START", true, 1, 1},
    {"SIZEOF", true, 0, 0},
});

// As 16, 0x10, 020, 10h, 20o, 10000b or 16d. K and M multiply.
std::optional<uint64_t> number_in(std::string_view text) {
  const auto take_suffix = [&](std::string_view letters) {
    if (text.empty() || letters.find(text.back()) == std::string_view::npos) return false;
    text.remove_suffix(1);
    return true;
  };
  const int shift = take_suffix("kK") ? 10 : take_suffix("mM") ? 20 : 0;
  int base = text.starts_with('0') ? 8 : 10;
  if (text.starts_with("0x") || text.starts_with("0X")) {
    text.remove_prefix(2);
    base = 16;
  } else if (shift == 0) {
    for (const auto& [letters, meant] : {std::pair{"hHxX", 16}, {"oO", 8}, {"bB", 2}, {"dD", 10}}) {
      if (!take_suffix(letters)) continue;
      base = meant;
      break;
    }
  }
  uint64_t value = 0;
  const auto result = std::from_chars(text.begin(), text.end(), value, base);
  if (result.ec != std::errc() || result.ptr != text.end()) return std::nullopt;
  return value << shift;
}

void add_operand(Expression& operation, Expression operand) {
  operation.depth = std::max(operation.depth, operand.depth + 1);
  if (operation.depth > max_expression_depth * 5)
    operand.place.complain("the expression is too long");
  operation.operands.push_back(std::move(operand));
}

class ExpressionParser {
 public:
  explicit ExpressionParser(ScriptReader& reader) : reader_(reader.as(Words::expression)) {}

  Expression conditional(size_t depth) {
    Expression condition = binary(1, depth);
    if (reader_.peek() != "?") return condition;
    Expression choice = operation();
    add_operand(choice, std::move(condition));
    add_operand(choice, conditional(depth + 1));
    reader_.expect(":");
    add_operand(choice, conditional(depth + 1));
    return choice;
  }

  Expression primary(size_t depth) {
    if (depth > max_expression_depth) reader_.complain("the expression is nested too deeply");
    const std::string_view token = reader_.peek();
    if (reader_.accept("(")) {
      Expression inner = conditional(depth + 1);
      reader_.expect(")");
      return inner;
    }
    if (token == "-" || token == "+" || token == "~" || token == "!") {
      Expression unary = operation();
      add_operand(unary, primary(depth + 1));
      return unary;
    }
    if (token == "SIZEOF_HEADERS") return operation();
    if (token == "ASSERT") return assertion(depth);
    if (const auto* function = std::ranges::find(functions, token, &Function::name);
        function != functions.end())
      return call(*function, depth);
    Expression leaf{.kind = Expression::Kind::symbol, .place = reader_.place()};
    leaf.text = reader_.name("a number or a symbol");
    if (token[0] < '0' || token[0] > '9') return leaf;
    const std::optional<uint64_t> number = number_in(token);
    if (!number) leaf.place.complain(fmt::format("`{}` is not a number", token));
    return {.text = leaf.text, .number = *number, .place = leaf.place};
  }

 private:
  Expression operation() {
    Expression made{.kind = Expression::Kind::operation, .place = reader_.place()};
    made.text = reader_.word();
    return made;
  }

  Expression binary(int least_precedence, size_t depth) {
    Expression left = primary(depth);
    for (int level = 0; (level = precedence_of(reader_.peek())) >= least_precedence;) {
      Expression both = operation();
      add_operand(both, std::move(left));
      add_operand(both, binary(level + 1, depth + 1));
      left = std::move(both);
    }
    return left;
  }

  Expression assertion(size_t depth) {
    Expression made = operation();
    reader_.expect("(");
    add_operand(made, conditional(depth + 1));
    reader_.expect(",");
    made.argument = reader_.word();
    reader_.expect(")");
    return made;
  }

  Expression call(const Function& function, size_t depth) {
    Expression made = operation();
    reader_.expect("(");
    if (function.takes_name) made.argument = reader_.as(Words::files).name("a name");
    reader_.as(Words::expression);
    while (made.operands.size() < function.least_operands ||
           (made.operands.size() < function.most_operands && reader_.peek() == ",")) {
      if (function.takes_name || !made.operands.empty()) reader_.expect(",");
      add_operand(made, conditional(depth + 1));
    }
    reader_.expect(")");
    return made;
  }

  ScriptReader& reader_;
};

bool is_assigning(std::string_view token) {
  return token.ends_with('=') && precedence_of(token) == 0 && token[0] != '"' &&
         (token.size() == 1 || precedence_of(token.substr(0, token.size() - 1)) != 0);
}

}  // namespace

Expression read_expression(ScriptReader& reader) { return ExpressionParser(reader).conditional(0); }

Expression read_parenthesized(ScriptReader& reader) {
  if (reader.as(Words::expression).peek() != "(") reader.complain_of_token("`(`");
  return ExpressionParser(reader).primary(0);
}

bool opens_assignment(ScriptReader& reader) {
  ScriptReader ahead = reader.as(Words::expression);
  for (const std::string_view keyword : {"PROVIDE", "PROVIDE_HIDDEN", "HIDDEN", "ASSERT"})
    if (ahead.peek() == keyword) return true;
  try {
    return is_assigning(ahead.peek_second());
  } catch (const Error&) {
    return false;  // a glob such as `objects/*.o` reads as the start of a comment
  }
}

Assignment read_assignment(ScriptReader& reader) {
  if (reader.as(Words::expression).peek() == "ASSERT")
    return {.value = ExpressionParser(reader).primary(0)};
  Assignment assignment{.provided = reader.peek().starts_with("PROVIDE"),
                        .hidden = reader.peek().ends_with("HIDDEN")};
  const bool wrapped =
      reader.accept("PROVIDE") || reader.accept("PROVIDE_HIDDEN") || reader.accept("HIDDEN");
  if (wrapped) {
    reader.expect("(");
  } else {
    assignment = {};
  }
  const ScriptPlace place = reader.place();
  assignment.symbol = reader.name("a symbol");
  if (wrapped && assignment.symbol == ".") place.complain("`.` cannot be provided or hidden");
  if (!is_assigning(reader.peek())) reader.complain_of_token("`=`");
  std::string sign = reader.word();
  sign.pop_back();
  assignment.value = read_expression(reader);
  if (!sign.empty()) {
    Expression both{.kind = Expression::Kind::operation, .text = sign, .place = place};
    add_operand(both,
                {.kind = Expression::Kind::symbol, .text = assignment.symbol, .place = place});
    add_operand(both, std::move(assignment.value));
    assignment.value = std::move(both);
  }
  if (wrapped) {
    reader.expect(")");
  } else if (!reader.accept(",")) {
    reader.expect(";");
  }
  return assignment;
}

void for_each_term(const Expression& expression,
                   const std::function<void(const Expression&)>& visit) {
  visit(expression);
  for (const Expression& operand : expression.operands) for_each_term(operand, visit);
}

}  // namespace omos::linker
