// The blueprint lexer, on text whose line endings nobody has made uniform.
#include <catch2/catch_test_macros.hpp>

#include <string>
#include <utility>

#include "proto/blueprint_lexer.h"

namespace omos {
namespace {

// The tokens between bars, with a mark before a string that is not closed.
std::string tokens_in(std::string_view text) {
  std::string list;
  BlueprintLexer lexer(text);
  for (BlueprintToken token = lexer.next(); token.kind != TokenKind::end; token = lexer.next())
    list.append(token.kind == TokenKind::unclosed_string ? "|!" : "|").append(token.text);
  return list;
}

// The string's value, or its fault and where that is.
std::string value_of(std::string_view literal) {
  std::string value;
  const StringFault fault = read_string_literal(literal, [&](char byte) { value += byte; });
  if (fault.kind == StringFault::none) return value;
  return (fault.kind == StringFault::zero_byte ? "zero at " : "unknown at ") +
         std::to_string(fault.offset);
}

TEST_CASE("a word ends at white space, a parenthesis, a quote or a comment") {
  CHECK(tokens_in("(a(b)c\"d e\"f;g)\nh)") == "|(|a|(|b|)|c|\"d e\"|f|h|)");
  CHECK(tokens_in("a\tb\fc\vd\u00a0e\u00e9\u00a1") == "|a|b|c|d|e\u00e9\u00a1");
  CHECK(tokens_in("a\xc2") == "|a\xc2");
  CHECK(tokens_in(" ; only a comment").empty());
}

TEST_CASE("a comment ends at any line ending") {
  CHECK(tokens_in("; (\ra ; \"\r\nb ;\nc") == "|a|b|c");
}

TEST_CASE("a string ends at the first quote that is not escaped") {
  CHECK(tokens_in(R"("a\";(" "b\\" "")") == R"(|"a\";("|"b\\"|"")");
  CHECK(tokens_in(R"(a "b\")") == R"(|a|!"b\")");
  CHECK(tokens_in("\"b\\") == "|!\"b\\");
  CHECK(tokens_in("\"") == "|!\"");
}

TEST_CASE("escapes are those of C, but a lone digit stays") {
  CHECK(value_of(R"("\a\b\f\n\r\t\v\\\"\'\?")") == "\a\b\f\n\r\t\v\\\"'?");
  CHECK(value_of(R"("\101\x41\x4A\x4ab\1011\41\x9")") == "AAJJbA1!\t");
  CHECK(value_of(R"("\1 \9\0")") == R"(\1 \9\0)");
  CHECK(value_of("\"a\\\nb\\\r\nc\\\rd\"") == "abcd");
  CHECK(value_of("\"a\r\nb\rc\"") == "a\nb\nc");
}

TEST_CASE("a fault in a string has its place") {
  CHECK(value_of(R"("ab\q")") == "unknown at 3");
  CHECK(value_of(R"("\xg")") == "unknown at 1");
  CHECK(value_of(R"("\400")") == "unknown at 1");
  CHECK(value_of(R"("\89")") == "unknown at 1");
  CHECK(value_of(R"("a\000b")") == "zero at 5");
  CHECK(value_of(std::string_view("\"a\0\"", 4)) == "zero at 2");
}

TEST_CASE("every pair of bytes is written as one token that reads back") {
  for (int first = 1; first < 256; ++first) {
    for (int second = 1; second < 256; ++second) {
      const std::string value{static_cast<char>(first), static_cast<char>(second)};
      std::string literal;
      write_string_literal(value, [&](char byte) { literal += byte; });
      REQUIRE(tokens_in(literal) == "|" + literal);
      REQUIRE(value_of(literal) == value);
    }
  }
}

}  // namespace
}  // namespace omos
