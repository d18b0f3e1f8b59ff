// Turns --with into blueprint text, and reads such text back.
#include "client-lib/omosctl/with.h"

#include <sys/stat.h>

#include <optional>

#include "base/digest.h"
#include "base/files.h"
#include "base/inputs.h"
#include "client-lib/omosctl/output.h"
#include "client-lib/omosctl/programs.h"
#include "proto/blueprint_lexer.h"
#include "proto/folders.h"

namespace omos {
namespace {

std::string quoted(std::string_view text) {
  std::string literal;
  write_string_literal(text, [&](char byte) { literal += byte; });
  return literal;
}

bool is_one_word(std::string_view text) {
  const BlueprintToken token = BlueprintLexer(text).next();
  return token.kind == TokenKind::word && token.text == text;
}

[[noreturn]] void bad_call(std::string_view call, std::string_view cause) {
  fail("--with '{}': {}", printable(call), cause);
}

// Without comments. Nothing if a string is not closed.
std::optional<std::vector<std::string>> tokens_of(const std::string& call) {
  std::vector<std::string> tokens;
  BlueprintLexer lexer(call);
  for (BlueprintToken token = lexer.next(); token.kind != TokenKind::end; token = lexer.next()) {
    if (token.kind == TokenKind::unclosed_string) return std::nullopt;
    tokens.emplace_back(token.text);
  }
  return tokens;
}

// A word, or a string's value. Empty for a faulty string, which the daemon will report.
std::string name_in(const std::string& token) {
  if (!token.starts_with('"')) return token;
  std::string value;
  const StringFault fault = read_string_literal(token, [&](char byte) { value += byte; });
  return fault.kind == StringFault::none ? value : "";
}

// A blueprint's relative names are beside its file, but the user means the working folder. So a
// word or string that looks like a file's name, and is one, is made absolute.
std::string with_absolute_path(const std::string& token, bool must_stay_a_word = false) {
  const bool is_string = token.starts_with('"');
  const std::string name = name_in(token);
  if (name.starts_with('/') || name.find_first_of("./") == std::string::npos) return token;
  if (!S_ISREG(stamp_of(name).mode) && (is_string || !exists(name))) return token;
  std::string path = absolute_path(name);
  if (!is_string && is_one_word(path)) return path;
  if (!is_string && must_stay_a_word)
    fail(
        "{}: 'source' cannot name a file whose path holds a space, quote or parenthesis; put the "
        "call in a blueprint file beside it",
        printable(path));
  return quoted(path);
}

// The text of a call, up to where its last operand goes.
std::string open_call(const std::string& with) {
  const auto scanned = tokens_of(with);
  if (!scanned) bad_call(with, "a string is not closed");
  const std::vector<std::string>& tokens = *scanned;
  if (tokens.empty()) bad_call(with, "expected a blueprint's name, or a call");
  if (tokens[0] != "(") {
    if (!is_one_word(with) && exists(with)) return "(" + quoted(absolute_path(with));
    if (tokens.size() > 1) bad_call(with, "a call needs parentheses around it");
    if (with.find('/') != std::string::npos && !with.starts_with('/') && !exists(with))
      fail_errno("{}", printable(with));
    return "(" + with_absolute_path(with);
  }
  std::string text;
  int depth = 0;
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::string& token = tokens[i];
    depth += (token == "(") - (token == ")");
    if (depth == 0 && i + 1 < tokens.size()) bad_call(with, "expected a single call");
    if (depth == 0 && i == 1) bad_call(with, "the call is empty");
    if (depth == 0) return text;
    if (i > 0 && tokens[i - 1] != "(" && token != ")") text += ' ';
    text +=
        with_absolute_path(token,
                           i >= 2 && tokens[i - 2] == "source");  // there a string would be code
  }
  bad_call(with, "a parenthesis is not closed");
}

std::string blueprint_text(const std::string& operand, const std::vector<std::string>& with) {
  std::string text;
  for (auto call = with.rbegin(); call != with.rend(); ++call) text += open_call(*call) + '\n';
  return text + operand + std::string(with.size(), ')') + '\n';
}

std::string stored_blueprint(const std::string& name, const std::string& text) {
  const std::string folder = generated_folder(launch_socket_path());
  make_own_folder(folder_of(folder));
  make_own_folder(folder);
  std::string path = fmt::format("{}/{:.64}-{:.16}.omos", folder, name, digest_of(text));
  // gc goes by the file's age to tell whether a job may still need it.
  constexpr time_t hour = 3600;
  if (stamp_of(path).modified_ns / 1'000'000'000 + hour < ::time(nullptr) ||
      read_file(path) != text)
    replace_file(path, text, 0700);
  return path;
}

}  // namespace

std::string text_with(const std::string& program, const std::vector<std::string>& with) {
  return blueprint_text(quoted(program), with);
}

bool has_form_of_with(const std::string& text) {
  const auto tokens = tokens_of(text);
  if (!tokens) return false;
  // Spaces the tokens as open_call does, up to the last line. Each line leaves one call open.
  std::string respaced;
  size_t lines = 0;
  size_t depth = 0;
  for (const std::string& token : *tokens) {
    if (respaced.size() >= text.size()) return false;
    if (text[respaced.size()] == '\n') {
      if (depth != ++lines) return false;
      respaced += '\n';
    }
    if (respaced.empty() || respaced.ends_with('\n')) {
      if (token != "(")
        return token.starts_with('"') && text == respaced + token + std::string(lines, ')') + '\n';
    } else if (!respaced.ends_with('(') && token != ")") {
      respaced += ' ';
    }
    respaced += token;
    depth += (token == "(") - (token == ")");
  }
  return false;
}

std::vector<std::string> paths_in(const std::string& text) {
  std::vector<std::string> paths;
  for (const std::string& token : tokens_of(text).value_or(std::vector<std::string>{}))
    if (name_in(token).starts_with('/')) paths.push_back(name_in(token));
  return paths;
}

std::string program_in(const std::string& text) {
  std::vector<std::string> tokens = tokens_of(text).value_or(std::vector<std::string>{});
  std::erase(tokens, ")");
  return !tokens.empty() && name_in(tokens.back()).starts_with('/') ? name_in(tokens.back()) : "";
}

std::string file_with(const std::string& program, const std::vector<std::string>& with) {
  if (with.empty()) return program;
  return stored_blueprint(name_of(program), text_with(program, with));
}

std::string call_of_all(const std::vector<std::string>& with) {
  return fmt::format("({} $1)", quoted(stored_blueprint("follow", blueprint_text("$1", with))));
}

}  // namespace omos
