// The tokens of the blueprint language, for the daemon, the loader, omosctl and libomos. Nothing
// here throws, allocates or needs a relocation.
//
//   BlueprintLexer lexer(text);
//   for (BlueprintToken token = lexer.next(); token.kind != TokenKind::end; token = lexer.next())
//     if (token.kind == TokenKind::string)
//       fault = read_string_literal(token.text, [&](char byte) { value += byte; });
//
// Lines may end in LF, CR LF or CR. A byte-order mark and a `#!` line are the caller's to skip.
#pragma once

#include "proto/bare_text.h"

namespace omos {

enum class TokenKind { end, open, close, word, string, unclosed_string };

struct BlueprintToken {
  TokenKind kind;
  std::string_view text;  // as it is spelled, with a string's quotes; a part of the lexer's text
};

class BlueprintLexer {
 public:
  constexpr explicit BlueprintLexer(std::string_view text) : rest_(text) {}

  // Passes over white space and comments. A number is a word.
  constexpr BlueprintToken next() {
    while (true) {
      if (rest_.empty()) return {TokenKind::end, rest_};
      if (rest_.front() == ';')
        skip_line();
      else if (const size_t size = space_size(0); size != 0)
        rest_.remove_prefix(size);
      else
        break;
    }
    size_t size = 1;
    TokenKind kind = TokenKind::word;
    if (rest_.front() == '(') {
      kind = TokenKind::open;
    } else if (rest_.front() == ')') {
      kind = TokenKind::close;
    } else if (rest_.front() == '"') {
      while (size < rest_.size() && rest_[size] != '"') size += rest_[size] == '\\' ? 2 : 1;
      kind = size++ < rest_.size() ? TokenKind::string : TokenKind::unclosed_string;
    } else {
      while (size < rest_.size() && !ends_word(size)) ++size;
    }
    const BlueprintToken token{kind, bare::before(rest_, size)};
    rest_.remove_prefix(token.text.size());
    return token;
  }

  constexpr void skip_line() { rest_ = bare::from(rest_, rest_.find_first_of("\r\n")); }

 private:
  // In bytes; 0 if there is no white space at `place`. Text that was copied from a web page often
  // has no-break spaces, so those count.
  constexpr size_t space_size(size_t place) const {
    const char byte = rest_[place];
    if (byte == '\xc2' && place + 1 < rest_.size() && rest_[place + 1] == '\xa0') return 2;
    return byte == ' ' || (byte >= '\t' && byte <= '\r') ? 1 : 0;
  }

  constexpr bool ends_word(size_t place) const {
    const char byte = rest_[place];
    return byte == '(' || byte == ')' || byte == '"' || byte == ';' || space_size(place) != 0;
  }

  std::string_view rest_;
};

struct StringFault {
  enum Kind { none, unknown_escape, zero_byte };

  Kind kind = none;
  size_t offset = 0;  // in the literal
};

// Reads the bytes that a string token stands for. The escapes are C's, with two differences: \x
// takes at most two digits, and a lone digit stays as it is written, so that "\1" can name a group
// of a regular expression.
class StringLiteralReader {
 public:
  constexpr explicit StringLiteralReader(std::string_view literal) : literal_(literal) {}

  template <typename Add>
  constexpr StringFault read(Add add) {
    while (next_ < literal_.size() && peek() != '"') {
      const size_t start = next_;
      int byte = take();
      if (byte == '\\') {
        if (next_ == literal_.size()) break;
        if (peek() == '\n' || peek() == '\r') {
          take();
          continue;
        }
        const bool is_lone_digit = digit_value(peek()) < 10 && digit_value(peek(1)) >= 10;
        if (!is_lone_digit) byte = take_escape();
      }
      if (byte < 0) return {StringFault::unknown_escape, start};
      if (byte == 0) return {StringFault::zero_byte, next_ - 1};
      add(static_cast<char>(byte));
    }
    return {};
  }

 private:
  // 16 for what is no hexadecimal digit.
  static constexpr int digit_value(char byte) {
    if (byte >= '0' && byte <= '9') return byte - '0';
    const int letter = (byte | 0x20) - 'a';
    return letter >= 0 && letter < 6 ? 10 + letter : 16;
  }

  constexpr char peek(size_t ahead = 0) const {
    return next_ + ahead < literal_.size() ? literal_[next_ + ahead] : '\0';
  }

  // Any line ending reads as LF.
  constexpr int take() {
    const auto byte = static_cast<uint8_t>(literal_[next_++]);
    if (byte == '\r' && peek() == '\n') ++next_;
    return byte == '\r' ? '\n' : byte;
  }

  // After a backslash. Negative if the escape is not known.
  constexpr int take_escape() {
    if (const size_t known = bare::Text("abfnrtv\\\"'?").find(peek()); known != bare::Text::npos) {
      ++next_;
      return "\a\b\f\n\r\t\v\\\"'?"[known];
    }
    const int base = peek() == 'x' ? 16 : 8;
    if (base == 16) ++next_;
    if (digit_value(peek()) >= base) return -1;
    int value = 0;
    for (int left = base == 16 ? 2 : 3; left > 0 && digit_value(peek()) < base; --left)
      value = value * base + digit_value(literal_[next_++]);
    return value <= UINT8_MAX ? value : -1;
  }

  std::string_view literal_;
  size_t next_ = 1;  // after the opening quote
};

// Calls `add` with each byte of the string's value, up to the first fault. The value is never
// longer than the literal.
template <typename Add>
constexpr StringFault read_string_literal(std::string_view literal, Add add) {
  return StringLiteralReader(literal).read(add);
}

// Calls `add` with each byte of the literal that reads back as `value`.
template <typename Add>
constexpr void write_string_literal(std::string_view value, Add add) {
  add('"');
  for (const char next : value) {
    const auto byte = static_cast<uint8_t>(next);
    const bool is_control = byte < ' ' || byte == 0x7f;
    if (is_control || byte == '"' || byte == '\\') add('\\');
    if (byte == '\n')
      add('n');
    else if (is_control)
      for (int shift = 6; shift >= 0; shift -= 3) add(static_cast<char>('0' + (byte >> shift & 7)));
    else
      add(next);
  }
  add('"');
}

}  // namespace omos
