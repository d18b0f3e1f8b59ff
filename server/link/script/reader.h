// Splits linker scripts, version scripts and dynamic lists into tokens.
#pragma once

#include <string>
#include <string_view>

namespace omos::linker {

class ScriptReader {
 public:
  // Each character of `punctuation` is a token by itself.
  ScriptReader(std::string_view text, std::string path, std::string_view punctuation);

  bool at_end() const { return token_.empty(); }
  std::string_view peek() const { return token_; }  // a string keeps its quotes
  std::string_view rest() const { return text_.substr(position_); }
  bool accept(std::string_view token);
  void expect(std::string_view token);
  std::string word();        // the next token, without quotes
  std::string_view block();  // the text between a pair of braces
  [[noreturn]] void complain(std::string_view cause) const;

 private:
  void advance();

  std::string_view text_;
  std::string path_;
  std::string_view punctuation_;
  std::string_view token_;
  size_t position_ = 0;
};

bool looks_like_script(std::string_view text);

}  // namespace omos::linker
