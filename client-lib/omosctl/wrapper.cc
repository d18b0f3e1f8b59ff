// Writes and recognises wrappers, and turns --with into blueprint text.
#include "client-lib/omosctl/wrapper.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/digest.h"
#include "base/files.h"
#include "base/inputs.h"
#include "base/process.h"
#include "base/text.h"
#include "client-lib/control/folders.h"
#include "client-lib/omosctl/output.h"
#include "client-lib/omosctl/programs.h"
#include "proto/launcher.h"

namespace omos {
namespace {

// Opens every wrapper's blueprint, and marks the file as omosctl's to replace or remove.
constexpr std::string_view signature = "; Written by omosctl wrap.\n";
constexpr uint64_t max_wrapper_size = 1 << 20;
constexpr std::string_view word_ends = " \t\r\n()\";";

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const unsigned char byte : text) {
    if (byte == '"' || byte == '\\') result += '\\';
    if (byte < 0x20 || byte == 0x7f)
      result += fmt::format("\\{:03o}", byte);
    else
      result += static_cast<char>(byte);
  }
  return result + '"';
}

// Undoes quoted(), from just after the opening quote.
std::string unquoted(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size() && text[i] != '"'; ++i) {
    if (text[i] == '\\' && i + 3 < text.size() && text[i + 1] >= '0' && text[i + 1] <= '3') {
      result +=
          static_cast<char>((text[i + 1] & 7) << 6 | (text[i + 2] & 7) << 3 | (text[i + 3] & 7));
      i += 3;
    } else {
      if (text[i] == '\\' && i + 1 < text.size()) ++i;
      result += text[i];
    }
  }
  return result;
}

[[noreturn]] void bad_call(std::string_view call, std::string_view cause) {
  fail("--with '{}': {}", printable(call), cause);
}

std::vector<std::string> tokens_of(const std::string& call) {
  std::vector<std::string> tokens;
  for (size_t start = 0, end = 0; start < call.size(); start = end) {
    const char first = call[start];
    end = start + 1;
    if (first == ';') {
      end = call.find('\n', start);
    } else if (first == '"') {
      while (end < call.size() && call[end] != '"') end += call[end] == '\\' ? 2 : 1;
      if (end++ >= call.size()) bad_call(call, "a string is not closed");
    } else if (word_ends.find(first) == std::string_view::npos) {
      end = call.find_first_of(word_ends, start);
    }
    if (first != ';' && !std::isspace(static_cast<unsigned char>(first)))
      tokens.push_back(call.substr(start, end - start));
  }
  return tokens;
}

// A blueprint's relative names are beside its file, but the user means the working folder. So a
// word or string that looks like a file's name, and is one, is made absolute.
std::string anchored(const std::string& token, bool must_stay_a_word = false) {
  const bool is_string = token.starts_with('"');
  const std::string name = is_string ? unquoted(std::string_view(token).substr(1)) : token;
  if (name.starts_with('/') || name.find_first_of("./") == std::string::npos) return token;
  if (!S_ISREG(stamp_of(name).mode) && (is_string || !exists(name))) return token;
  std::string path = absolute_path(name);
  if (!is_string && path.find_first_of(word_ends) == std::string::npos) return path;
  if (!is_string && must_stay_a_word)
    fail(
        "{}: 'source' cannot name a file whose path holds a space, quote or parenthesis; put the "
        "call in a blueprint file beside it",
        printable(path));
  return quoted(path);
}

// The text of a call, up to where its last operand goes.
std::string open_call(const std::string& with) {
  std::vector<std::string> tokens = tokens_of(with);
  if (tokens.empty()) bad_call(with, "expected a blueprint's name, or a call");
  if (tokens[0] != "(") {
    if (with.find_first_of(word_ends) != std::string::npos && exists(with))
      return "(" + quoted(absolute_path(with));
    if (tokens.size() > 1) bad_call(with, "a call needs parentheses around it");
    if (with.find('/') != std::string::npos && !with.starts_with('/') && !exists(with))
      fail_errno("{}", printable(with));
    return "(" + anchored(with);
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
    text += anchored(token, i >= 2 && tokens[i - 2] == "source");  // it takes a string for code
  }
  bad_call(with, "a parenthesis is not closed");
}

// The operand always stands on the last line, where read_wrapper looks for the program.
std::string blueprint_text(const std::string& operand, const std::vector<std::string>& with) {
  std::string text;
  for (auto call = with.rbegin(); call != with.rend(); ++call) text += open_call(*call) + '\n';
  return text + operand + std::string(with.size(), ')') + '\n';
}

std::string stored_blueprint(const std::string& name, const std::string& text) {
  const std::string folder = launch_socket_path() + ".with";
  make_own_folder(folder_of(folder));
  make_own_folder(folder);
  std::string path = fmt::format("{}/{:.64}-{:.16}.omos", folder, name, digest_of(text));
  if (!exists(path) || read_file(path) != text) replace_file(path, text, 0700);
  return path;
}

}  // namespace

std::optional<Wrapper> read_wrapper(const std::string& path) {
  const FileStamp stamp = stamp_of(path);
  if (!S_ISREG(stamp.mode) || stamp.size > max_wrapper_size || ::access(path.c_str(), R_OK) != 0)
    return std::nullopt;
  const MappedFile file(path);
  const std::string_view content = text_of(file.bytes());
  std::optional<launcher::Trailer> parts = launcher::read_trailer(content);
  if (const size_t end = content.find('\n'); content.starts_with("#!") && end < content.size())
    parts = {content.substr(2, end - 2), content.substr(end + 1)};
  if (!parts || !parts->blueprint.starts_with(signature)) return std::nullopt;
  const size_t program = parts->blueprint.rfind("\n\"/");
  if (program == std::string_view::npos) return std::nullopt;
  return Wrapper{std::string(parts->loader), unquoted(parts->blueprint.substr(program + 2))};
}

std::vector<std::string> wrappers_in(const std::string& folder) {
  std::vector<std::string> found;
  if (!is_folder(folder) || ::access(folder.c_str(), R_OK) != 0) return found;
  for (const std::string& name : list_folder(folder)) {
    const std::string path = path_from(folder, name);
    struct stat status{};
    if (::lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && read_wrapper(path))
      found.push_back(path);
  }
  return found;
}

bool loader_fits_script() {
  const std::string loader = loader_path();
  return loader.size() <= 250 && loader.find_first_of(" \t\n") == std::string::npos;
}

std::string wrapper_content(const std::string& program, const std::vector<std::string>& with,
                            bool elf) {
  const std::string loader = loader_path();
  const std::string text = std::string(signature) + blueprint_text(quoted(program), with);
  if (!elf) return fmt::format("#!{}\n{}", loader, text);
  const launcher::Footer footer{static_cast<uint32_t>(loader.size()),
                                static_cast<uint32_t>(text.size())};
  return read_file(install_prefix() + "/libexec/omos/launcher") + loader + text +
         std::string(record_text(footer));
}

std::string file_with(const std::string& program, const std::vector<std::string>& with) {
  if (with.empty()) return program;
  return stored_blueprint(name_of(program), blueprint_text(quoted(program), with));
}

std::string call_of_all(const std::vector<std::string>& with) {
  return fmt::format("({} $1)", quoted(stored_blueprint("follow", blueprint_text("$1", with))));
}

std::string ccache_warning(const std::string& program) {
  const std::string name = name_of(program);
  const std::vector<std::string> pieces = split(name, "-");
  // As in gcc, clang++-14 and x86_64-linux-gnu-g++-12, but not in gcc-ar or clang-format.
  const auto last = std::find_if(pieces.rbegin(), pieces.rend(), [](const std::string& piece) {
    return piece.find_first_not_of("0123456789.") != std::string::npos;
  });
  const std::vector<std::string> compilers = split("cc c++ gcc g++ clang clang++", " ");
  if (last == pieces.rend() || std::count(compilers.begin(), compilers.end(), *last) == 0)
    return "";
  if (!programs_on_path("ccache").empty() &&
      run_process({"ccache", "-k", "compiler_check"}).output.find("%compiler%") !=
          std::string::npos)
    return "";
  return fmt::format(
      "ccache knows a compiler by its file, so behind a wrapper it misses upgrades of {}; if you "
      "use ccache, run: ccache -o 'compiler_check=%compiler% -v'",
      printable(name));
}

}  // namespace omos
