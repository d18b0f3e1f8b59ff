// The tokens of scripts, by GNU ld's rules.
#include "server/link/script/reader.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.h"
#include "base/text.h"
#include "server/link/script/parse.h"

namespace omos::linker {
namespace {

constexpr std::string_view spaces = " \t\r\n\f\v";

std::string_view punctuation_of(Words words) {
  constexpr std::array<std::string_view, 4> sets{"(),;{}", "(),;{}:=>",
                                                 "{};:", "(),;{}:=<>+-*/%&|^~!?"};
  return sets[static_cast<size_t>(words)];
}

size_t operator_size(std::string_view text) {
  for (const std::string_view known : {"/DISCARD/", "<<=", ">>=", "<<", ">>", "<=", ">=", "==",
                                       "!=", "&&", "||", "+=", "-=", "*=", "/=", "&=", "|=", "^="})
    if (text.starts_with(known)) return known.size();
  return 1;
}

// Enough of a token to recognise it, whatever bytes it holds.
std::string shown(std::string_view token) {
  std::string text;
  for (const unsigned char byte : token.substr(0, 60))
    text += std::iscntrl(byte) != 0 ? fmt::format("\\x{:02x}", byte) : std::string(1, byte);
  return text;
}

}  // namespace

std::string ScriptPlace::describe() const {
  return line != 0 ? fmt::format("{}:{}", *path, line) : *path;
}

void ScriptPlace::complain(std::string_view cause) const { fail("{}: {}", describe(), cause); }

ScriptReader::ScriptReader(std::string_view text, std::string path, Words words, size_t first_line)
    : text_(without_byte_order_mark(text)),
      path_(std::make_shared<std::string>(std::move(path))),
      words_(words),
      line_(first_line) {
  if (is_utf16(text)) complain("the file is in UTF-16; save it as UTF-8");
  advance();
}

size_t ScriptReader::token_end() const {
  if (position_ == text_.size()) return position_;
  if (text_[position_] == '"') {
    const size_t closing = text_.find('"', position_ + 1);
    if (closing == std::string_view::npos) complain("a string has no closing quote");
    return closing + 1;
  }
  const std::string_view punctuation = punctuation_of(words_);
  size_t end = position_;
  for (; end < text_.size() && spaces.find(text_[end]) == std::string_view::npos; ++end) {
    const std::string_view rest = text_.substr(end);
    if (rest.starts_with("\xc2\xa0"))
      complain("a no-break space stands here; type an ordinary one");
    if (words_ == Words::versions && rest.starts_with("::")) {  // within a C++ name
      ++end;
    } else if (punctuation.find(rest[0]) != std::string_view::npos ||
               (words_ == Words::versions && rest.starts_with("/*"))) {
      break;
    }
  }
  if (end != position_) return end;
  return end + (words_ == Words::expression ? operator_size(text_.substr(end)) : 1);
}

void ScriptReader::advance() {
  const auto move_to = [&](size_t end) {
    end = std::min(end, text_.size());
    if (line_ != 0) line_ += std::count(text_.begin() + position_, text_.begin() + end, '\n');
    position_ = end;
  };
  move_to(position_ + token_.size());
  for (;;) {
    move_to(text_.find_first_not_of(spaces, position_));
    const std::string_view rest = text_.substr(position_);
    if (rest.starts_with('#')) {
      move_to(text_.find('\n', position_));
    } else if (rest.starts_with("/*")) {
      const size_t closing = rest.find("*/", 2);
      if (closing == std::string_view::npos) complain("a comment has no end");
      move_to(position_ + closing + 2);
    } else {
      break;
    }
  }
  as(words_);
}

ScriptReader& ScriptReader::as(Words words) {
  words_ = words;
  token_ = text_.substr(position_, token_end() - position_);
  return *this;
}

std::string_view ScriptReader::peek_second() const {
  ScriptReader ahead = *this;
  ahead.advance();
  return ahead.token_;
}

bool ScriptReader::accept(std::string_view token) {
  if (token_ != token) return false;
  advance();
  return true;
}

void ScriptReader::complain_of_token(std::string_view expected) const {
  complain(fmt::format("expected {}, found {}", expected,
                       at_end() ? "the end" : fmt::format("`{}`", shown(token_))));
}

void ScriptReader::expect(std::string_view token) {
  if (!accept(token)) complain_of_token(fmt::format("`{}`", token));
}

std::string ScriptReader::word() {
  if (at_end()) complain("the script ends too early");
  std::string_view text = token_;
  if (text.front() == '"') text = text.substr(1, text.size() - 2);
  advance();
  return std::string(text);
}

std::string ScriptReader::name(std::string_view what) {
  if (at_end() || token_ == "\"\"" || token_.find('\0') != std::string_view::npos ||
      punctuation_of(words_).find(token_[0]) != std::string_view::npos)
    complain_of_token(what);
  return word();
}

std::string_view ScriptReader::block() {
  const size_t start = position_ + 1;
  expect("{");
  for (int depth = 0; depth > 0 || peek() != "}"; word())
    depth += static_cast<int>(peek() == "{") - static_cast<int>(peek() == "}");
  const std::string_view inside = text_.substr(start, position_ - start);
  advance();
  return inside;
}

bool looks_like_script(std::string_view text) try {
  constexpr auto commands = std::to_array<std::string_view>(
      {"GROUP", "INPUT", "OUTPUT_FORMAT", "OUTPUT_ARCH", "SEARCH_DIR", "SECTIONS", "VERSION",
       "ENTRY", "MEMORY", "PHDRS", "EXTERN", "TARGET", "OUTPUT", "STARTUP", "REGION_ALIAS"});
  ScriptReader reader(text.substr(0, 1 << 16), "", Words::files);
  if (reader.peek() == "INCLUDE") return true;
  if (std::ranges::count(commands, reader.peek()) != 0)
    return reader.peek_second() == "(" || reader.peek_second() == "{";
  return opens_assignment(reader) &&
         std::ranges::all_of(reader.peek(), [](unsigned char byte) { return std::isprint(byte); });
} catch (const Error&) {
  return false;
}

// Most globs are a name, or a prefix and a star.
bool glob_matches(std::string_view glob, std::string_view name) {
  for (size_t at = 0; at < glob.size(); ++at) {
    if (glob[at] == '*' && at + 1 == glob.size()) return true;
    if (glob[at] == '*' || glob[at] == '?' || glob[at] == '[' || glob[at] == '\\')
      return ::fnmatch(glob.data() + at, std::string(name.substr(at)).c_str(), 0) == 0;
    if (at == name.size() || name[at] != glob[at]) return false;
  }
  return glob.size() == name.size();
}

}  // namespace omos::linker
