// A recursive-descent parser for RE2's common syntax.
#include "server/emit/plugins/expression.h"

#include <algorithm>
#include <charconv>
#include <map>

namespace omos::modules {
namespace {

using Kind = Expression::Kind;

struct Unsupported {};

constexpr size_t max_nesting = 100;
constexpr unsigned ascii_size = 128;

// Each pair of characters is a range.
ByteSet ranges(std::string_view pairs) {
  ByteSet set;
  for (size_t at = 0; at < pairs.size(); at += 2)
    for (unsigned byte = static_cast<uint8_t>(pairs[at]);
         byte <= static_cast<uint8_t>(pairs[at + 1]); ++byte)
      set.set(byte);
  return set;
}

ByteSet beyond_ascii() { return ByteSet().set() << ascii_size; }

ByteSet named_class(std::string_view name) {
  static const std::map<std::string_view, std::string_view> classes{
      {"alnum", "09AZaz"}, {"alpha", "AZaz"},    {"digit", "09"},     {"lower", "az"},
      {"upper", "AZ"},     {"word", "09AZaz__"}, {"xdigit", "09AFaf"}};
  const auto found = classes.find(name);
  if (found == classes.end()) throw Unsupported();
  return ranges(found->second);
}

// One character of `set`. If that has any byte beyond ASCII, any run of such bytes counts as one.
Expression character(const ByteSet& set) {
  Expression ascii{.kind = Kind::byte, .bytes = set & ~beyond_ascii()};
  if ((set & beyond_ascii()).none()) return ascii;
  Expression other{.kind = Kind::repeat,
                   .operands = {{.kind = Kind::byte, .bytes = beyond_ascii()}},
                   .least = 1};
  return {.kind = Kind::choice, .operands = {std::move(ascii), std::move(other)}};
}

class Parser {
 public:
  explicit Parser(std::string_view pattern) : rest_(pattern) {}

  Expression choice() {
    Expression choice{.kind = Kind::choice, .operands = {sequence()}};
    while (skip("|")) choice.operands.push_back(sequence());
    return choice;
  }

 private:
  struct Flags {
    bool ignores_case = false;
    bool has_lines = false;
  };

  bool skip(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char take() {
    if (rest_.empty() || static_cast<uint8_t>(rest_[0]) >= ascii_size) throw Unsupported();
    const char first = rest_[0];
    rest_.remove_prefix(1);
    return first;
  }

  std::string_view take_until(std::string_view end) {
    const std::string_view text = rest_.substr(0, rest_.find(end));
    rest_.remove_prefix(text.size());
    if (!skip(end)) throw Unsupported();
    return text;
  }

  Expression sequence() {
    std::vector<Expression> items;
    while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
      if (std::optional<Expression> repeat = repetition()) {
        if (items.empty() || items.back().kind == Kind::repeat) throw Unsupported();
        skip("?");  // how greedy it is does not decide whether there is a match
        repeat->operands.push_back(std::move(items.back()));
        items.back() = std::move(*repeat);
      } else if (std::optional<Expression> item = skip("(") ? group() : atom()) {
        items.push_back(std::move(*item));
      }
    }
    return {.kind = Kind::sequence, .operands = std::move(items)};
  }

  std::optional<size_t> count() {
    size_t value = 0;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), value);
    const size_t digits = end - rest_.begin();
    if (digits == 0) return std::nullopt;
    if (digits > 4 || (digits > 1 && rest_[0] == '0')) throw Unsupported();
    rest_.remove_prefix(digits);
    return value;
  }

  // Without its operand.
  std::optional<Expression> repetition() {
    if (skip("*")) return Expression{.kind = Kind::repeat};
    if (skip("+")) return Expression{.kind = Kind::repeat, .least = 1};
    if (skip("?")) return Expression{.kind = Kind::repeat, .most = 1};
    const std::string_view start = rest_;
    if (const std::optional<size_t> least = skip("{") ? count() : std::nullopt) {
      const std::optional<size_t> most = skip(",") ? count() : least;
      if (skip("}")) return Expression{.kind = Kind::repeat, .least = *least, .most = most};
    }
    rest_ = start;  // any other brace stands for itself
    return std::nullopt;
  }

  // Returns whether an expression follows them. If none does, they hold for the enclosing group.
  bool read_flags() {
    for (bool value = true;;) {
      const char flag = take();
      if (flag == ':' || flag == ')') return flag == ':';
      if (flag == '-')
        value = false;
      else if (flag == 'i')
        flags_.ignores_case = value;
      else if (flag == 'm')
        flags_.has_lines = value;
      else if (flag != 's' && flag != 'U')
        throw Unsupported();
    }
  }

  std::optional<Expression> group() {
    const Flags outer = flags_;
    if (skip("?P<"))
      take_until(">");
    else if (skip("?") && !read_flags())
      return std::nullopt;
    if (++nesting_ > max_nesting) throw Unsupported();
    Expression inner = choice();
    --nesting_;
    if (!skip(")")) throw Unsupported();
    flags_ = outer;
    return inner;
  }

  Expression atom() {
    if (skip("^")) return {.kind = flags_.has_lines ? Kind::sequence : Kind::start_of_name};
    if (skip("$")) return {.kind = flags_.has_lines ? Kind::sequence : Kind::end_of_name};
    if (skip("\\A")) return {.kind = Kind::start_of_name};
    if (skip("\\z")) return {.kind = Kind::end_of_name};
    if (skip("\\b") || skip("\\B")) return {.kind = Kind::sequence};
    if (skip(".")) return character(ByteSet().set());
    ByteSet set;
    if (skip("["))
      set = bracketed_class();
    else if (const std::optional<ByteSet> escaped = escaped_class())
      set = *escaped;
    else
      set = with_other_case(ByteSet().set(literal()));
    // Unicode has further cases of K and S.
    return character(flags_.ignores_case ? set | beyond_ascii() : set);
  }

  ByteSet with_other_case(ByteSet set) const {
    constexpr unsigned distance = 'a' - 'A';
    if (!flags_.ignores_case) return set;
    return set | (set & ranges("AZ")) << distance | (set & ranges("az")) >> distance;
  }

  uint8_t literal() {
    if (!skip("\\")) return take();
    const char escaped = take();
    if (ranges("09AZaz").test(escaped)) throw Unsupported();
    return escaped;
  }

  std::optional<ByteSet> escaped_class() {
    if (skip("\\d")) return named_class("digit");
    if (skip("\\D")) return ~named_class("digit");
    if (skip("\\w")) return named_class("word");
    if (skip("\\W")) return ~named_class("word");
    if (skip("\\s")) return ranges("\t\n\f\r  ");
    if (skip("\\S")) return ~ranges("\t\n\f\r  ");
    return std::nullopt;
  }

  ByteSet class_item() {
    if (skip("[:^")) return ~with_other_case(named_class(take_until(":]")));
    if (skip("[:")) return with_other_case(named_class(take_until(":]")));
    if (const std::optional<ByteSet> escaped = escaped_class()) return *escaped;
    const auto first = static_cast<char>(literal());
    const bool is_range = !rest_.starts_with("-]") && skip("-");
    const char range[] = {first, is_range ? static_cast<char>(literal()) : first};
    return with_other_case(ranges({range, sizeof range}));
  }

  ByteSet bracketed_class() {
    const bool is_negated = skip("^");
    ByteSet set = class_item();  // a ] in this place stands for itself
    while (!skip("]")) set |= class_item();
    return is_negated ? ~set : set;
  }

  std::string_view rest_;
  Flags flags_;
  size_t nesting_ = 0;
};

}  // namespace

std::optional<Expression> read_expression(std::string_view pattern) try {
  return Parser(pattern).choice();
} catch (const Unsupported&) {
  return std::nullopt;
}

}  // namespace omos::modules
