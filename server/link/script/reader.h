// Splits linker scripts, version scripts and dynamic lists into tokens.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace omos::linker {

// Where something was written, for messages.
struct ScriptPlace {
  std::string describe() const;  // PATH:LINE, or the path alone if it is an option
  [[noreturn]] void complain(std::string_view cause) const;

  std::shared_ptr<const std::string> path;
  size_t line = 0;
};

// What ends a word depends on what is being read: `a-b.o` is one file, and `a-b` a subtraction.
enum class Words { files, sections, versions, expression };

class ScriptReader {
 public:
  // An option's value has `first_line` 0.
  ScriptReader(std::string_view text, std::string path, Words words, size_t first_line = 1);

  ScriptReader& as(Words words);  // reads the current token anew
  bool at_end() const { return token_.empty(); }
  std::string_view peek() const { return token_; }  // a string keeps its quotes
  std::string_view peek_second() const;
  bool accept(std::string_view token);
  void expect(std::string_view token);
  std::string word();                       // the next token, without quotes
  std::string name(std::string_view what);  // likewise, but no punctuation
  std::string_view block();                 // the text between a pair of braces
  ScriptPlace place() const { return {path_, line_}; }
  [[noreturn]] void complain(std::string_view cause) const { place().complain(cause); }
  [[noreturn]] void complain_of_token(std::string_view expected) const;

 private:
  void advance();
  size_t token_end() const;

  std::string_view text_;
  std::shared_ptr<const std::string> path_;
  Words words_;
  std::string_view token_;
  size_t position_ = 0;
  size_t line_;
};

bool looks_like_script(std::string_view text);
// `glob` ends in a NUL.
bool glob_matches(std::string_view glob, std::string_view name);

}  // namespace omos::linker
