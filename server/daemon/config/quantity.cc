// Reads and spells sizes, times and counts.
#include "server/daemon/config/quantity.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <span>

#include "base/error.h"
#include "base/text.h"

namespace omos {
namespace {

struct Suffix {
  char letter;  // 0 if values are never spelled in this unit
  uint64_t factor;
  std::string_view names;
};

constexpr uint64_t day = 86400;

constexpr Suffix size_units[] = {
    {'T', 1ULL << 40, "t tb ti tib tbyte terabyte tebibyte"},
    {'G', 1 << 30, "g gb gi gib gig gbyte gigabyte gibibyte"},
    {'M', 1 << 20, "m mb mi mib meg mbyte megabyte mebibyte"},
    {'K', 1 << 10, "k kb ki kib kbyte kilobyte kibibyte"},
    {0, 1, "b byte"},
};
constexpr Suffix time_units[] = {
    {0, 365 * day, "y yr year"}, {0, 30 * day, "mo month"}, {0, 7 * day, "w wk week"},
    {'d', day, "d day"},         {'h', 3600, "h hr hour"},  {'m', 60, "m min minute"},
    {'s', 1, "s sec second"},
};

std::span<const Suffix> units_of(Quantity quantity) {
  if (quantity == Quantity::size) return size_units;
  if (quantity == Quantity::time) return time_units;
  return {};
}

[[noreturn]] void not_understood(Quantity quantity, std::string_view text) {
  fail("'{:.60}' is not {}", text,
       quantity == Quantity::size   ? "a size; write one like 512M or 1.5G"
       : quantity == Quantity::time ? "a time; write one like 45s, 1h30m or 2 weeks"
                                    : "a count; write a whole number");
}

// 0 for an unknown name. A name of one letter has no plural, so that "ms" is not minutes.
uint64_t factor_of(Quantity quantity, std::string_view word) {
  for (const Suffix& unit : units_of(quantity))
    for (const std::string& name : split(unit.names, " "))
      if (word == name || (name.size() > 1 && word == name + 's')) return unit.factor;
  return 0;
}

// Removes the leading characters that are among `wanted` from `text`, and returns them.
std::string_view take(std::string_view& text, std::string_view wanted) {
  const std::string_view taken = text.substr(0, text.find_first_not_of(wanted));
  text.remove_prefix(taken.size());
  return taken;
}

// One number and its unit.
struct Term {
  long double number = 0;  // holds any 64-bit integer exactly
  uint64_t factor = 0;     // 0 if either is wrong
  bool has_unit = false;
};

Term take_term(Quantity quantity, std::string_view& rest) {
  const std::string_view digits = take(rest, "0123456789.,");
  if (digits.find(',') != std::string_view::npos)
    fail("the comma in '{:.60}' is ambiguous; write a fraction as 1.5, and thousands as 1500",
         digits);
  take(rest, " \t");
  const std::string_view word = take(rest, "abcdefghijklmnopqrstuvwxyz");
  take(rest, " \t,");
  if (rest.starts_with("and ")) rest.remove_prefix(4);

  Term term{.has_unit = !word.empty()};
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), term.number);
  if (error != std::errc() || end != digits.end()) return term;
  if (term.has_unit)
    term.factor = factor_of(quantity, word);
  else if (term.number == std::floor(term.number))
    term.factor = 1;
  return term;
}

}  // namespace

// Times must fit in 63 bits of nanoseconds.
uint64_t most_of(Quantity quantity) { return quantity == Quantity::size ? 1ULL << 60 : 1ULL << 31; }

uint64_t parse_quantity(Quantity quantity, std::string_view text) {
  std::string_view rest = text;
  if (rest.starts_with('+')) rest.remove_prefix(1);
  long double sum = 0;
  uint64_t last_factor = 0;
  do {
    const Term term = take_term(quantity, rest);
    // Terms need falling units: "1h30" and "1 500M" could each mean two things.
    const bool fits = last_factor == 0 || (term.has_unit && term.factor < last_factor);
    if (term.factor == 0 || !fits) not_understood(quantity, text);
    sum += term.number * term.factor;
    last_factor = term.factor;
  } while (!rest.empty());
  if (sum > most_of(quantity))
    fail("too large; the most is {}", spell_quantity(quantity, most_of(quantity)));
  return std::max<uint64_t>(std::llround(sum), sum > 0 ? 1 : 0);
}

std::string spell_quantity(Quantity quantity, uint64_t value) {
  for (const Suffix& unit : units_of(quantity))
    if (unit.letter != 0 && value != 0 && value % unit.factor == 0)
      return fmt::format("{}{}", value / unit.factor, unit.letter);
  return std::to_string(value);
}

}  // namespace omos
