// The automaton of names, with RE2 as the oracle.
#include "server/emit/plugins/name_automaton.h"

#include <re2/re2.h>

#include <catch2/catch_test_macros.hpp>
#include <cstring>
#include <random>

#include "proto/plugin_reach.h"
#include "server/emit/plugins/expression.h"

namespace omos::modules {
namespace {

class Automaton {
 public:
  explicit Automaton(const std::set<std::string>& patterns) {
    const std::string bytes = compile_name_automaton(patterns);
    REQUIRE(bytes.size() % sizeof(uint64_t) == 0);
    words_.resize(bytes.size() / sizeof(uint64_t));
    std::memcpy(words_.data(), bytes.data(), bytes.size());
  }

  const launch::NameAutomaton& header() const {
    return *reinterpret_cast<const launch::NameAutomaton*>(words_.data());
  }
  size_t size() const { return words_.size() * sizeof(uint64_t); }
  bool accepts(const std::string& name) const { return launch::accepts(header(), name.c_str()); }

  uint32_t state_after(std::string_view start) const {
    const auto* transitions = reinterpret_cast<const uint16_t*>(&header() + 1);
    uint32_t state = header().start;
    for (const uint8_t byte : start)
      if (state > launch::NameAutomaton::accepted)
        state = transitions[(state * header().class_count) + header().class_of_byte[byte]];
    return state;
  }

 private:
  std::vector<uint64_t> words_;
};

using Pieces = std::vector<std::string>;

std::string random_text(std::mt19937& random, const Pieces& pieces, size_t most) {
  std::string text;
  for (size_t count = random() % (most + 1); count > 0; --count)
    text += pieces[random() % pieces.size()];
  return text;
}

Pieces exact_syntax() {
  return {"a",      "b",         "a",          "b",    "A",      "_",     "1",    "k",     ".",
          "^",      "$",         "*",          "+",    "?",      "|",     "(",    ")",     "(",
          ")",      "(?:",       "(?i)",       "(?i:", "(?-i)",  "(?s)",  "{2}",  "{1,2}", "{2,}",
          "{0}",    "{",         "}",          "{,1}", "[",      "[^",    "]",    "-",     "[a-b]",
          "[^a]",   "[A-a]",     "\\d",        "\\W",  "\\w",    "\\S",   "\\.",  "\\A",   "\\z",
          "(a|b_)", "[:upper:]", "[:^lower:]", "\\-",  "(?P<n>", "(ab)*", "[]a]", "\\s",   "\\D"};
}

Pieces plain_names() { return {"a", "b", "a", "b", "A", "B", "_", "1", "K", ".", "-", "{", "]"}; }

// Returns how many valid patterns were compared.
size_t compare_with_re2(const Pieces& syntax, const Pieces& letters, bool is_exact) {
  std::seed_seq seed{syntax.size()};
  std::mt19937 random(seed);
  size_t compared = 0;
  for (int round = 0; round < 20'000; ++round) {
    const std::string pattern = random_text(random, syntax, 7);
    const RE2 oracle(pattern, RE2::Quiet);
    if (!oracle.ok() || (is_exact && !read_expression(pattern))) continue;
    ++compared;
    const Automaton automaton({pattern});
    for (int trial = 0; trial < 100; ++trial) {
      const std::string name = random_text(random, letters, 5);
      const bool matches = RE2::PartialMatch(name, oracle);
      if (automaton.accepts(name) != matches && (matches || is_exact))
        FAIL("RE2 gives " << matches << " for \"" << name << "\" and " << pattern);
    }
  }
  return compared;
}

TEST_CASE("the automaton agrees with RE2 on common syntax") {
  CHECK(compare_with_re2(exact_syntax(), plain_names(), true) > 5000);
}

TEST_CASE("the automaton accepts all that RE2 matches, whatever the syntax and the name") {
  Pieces syntax = exact_syntax();
  syntax.insert(syntax.end(), {"\\b", "\\B", "(?m)", "\\pL", "\\Qa.\\E", "\\x61", "\\141", "\\n",
                               "\\C", "é", "[é-ü]", "{01}", "[:punct:]", "s"});
  Pieces letters = plain_names();
  letters.insert(letters.end(), {"é", "\u212a", "\u017f", "\n", " ", "\xff", "\x80"});
  CHECK(compare_with_re2(syntax, letters, false) > 5000);
}

TEST_CASE("several patterns make one automaton") {
  const Automaton automaton({"^open$", "^sqlite3_", "close$"});
  for (const char* name : {"open", "sqlite3_step", "fclose"}) CHECK(automaton.accepts(name));
  for (const char* name : {"", "open64", "my_sqlite3_", "closed"})
    CHECK_FALSE(automaton.accepts(name));
  CHECK_FALSE(Automaton({}).accepts("open"));
}

TEST_CASE("the automaton stops as soon as the outcome is certain") {
  const Automaton automaton({"^sqlite3_.*$", "^.*(?:^sqlite3_).*$"});
  CHECK(automaton.state_after("x") == launch::NameAutomaton::rejected);
  CHECK(automaton.state_after("sqlite3") > launch::NameAutomaton::accepted);
  CHECK(automaton.state_after("sqlite3_") == launch::NameAutomaton::accepted);
  CHECK(Automaton({}).header().start == launch::NameAutomaton::rejected);
}

TEST_CASE("a pattern that needs too many states is widened") {
  const Automaton doubling({"a[ab]{20}$"});
  CHECK(doubling.size() < 64 << 10);
  CHECK(doubling.accepts("bba" + std::string(20, 'b')));
  CHECK_FALSE(doubling.accepts("bbb"));

  const Automaton lengthy({"^(" + std::string(60, 'x') + "){1000}$"});
  CHECK(lengthy.accepts(std::string(60'000, 'x')));
}

}  // namespace
}  // namespace omos::modules
