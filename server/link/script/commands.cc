// Reads the linker scripts that stand in for libraries.
#include "server/link/script/reader.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/files.h"
#include "server/link/link.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

constexpr std::string_view script_punctuation = "(),;{}";
constexpr std::string_view assignment_punctuation = "(),;{}=";
constexpr int depth_limit = 16;
constexpr size_t max_named_files = 100'000;

bool is_assignment(std::string_view text) {
  ScriptReader reader(text, "", assignment_punctuation);
  if (reader.at_end() || !std::ranges::all_of(reader.word(), [](unsigned char byte) {
        return std::isalnum(byte) != 0 || byte == '_';
      }))
    return false;
  return reader.peek() == "=";
}

class ScriptExpander {
 public:
  ScriptExpander(LibrarySearch search, LinkRequest* settings)
      : search_(std::move(search)), settings_(settings) {}

  void expand(const LinkInput& input, int depth) {
    if (search_.log != nullptr) search_.log->note(InputKind::content, input.path);
    const MappedFile file(input.path);
    if (!looks_like_script(text_of(file.bytes()))) return inputs.push_back(input);
    ScriptReader reader(text_of(file.bytes()), input.path, script_punctuation);
    if (depth > depth_limit) reader.complain("scripts name each other in a cycle");
    if (depth > 0 && search_.nested_scripts != nullptr)
      search_.nested_scripts->push_back(input.path);
    while (!reader.at_end()) {
      if (reader.accept(";")) continue;
      if (reader.accept("GROUP") || reader.accept("INPUT")) {
        read_files(reader, input, depth);
      } else if (reader.accept("SEARCH_DIR")) {
        reader.expect("(");
        search_.folders.push_back(reader.word());
        reader.expect(")");
      } else if (reader.accept("OUTPUT_FORMAT") || reader.accept("OUTPUT_ARCH")) {
        reader.expect("(");
        if (!reader.word().ends_with(arch::machine.name))
          reader.complain(fmt::format("the script is not for {}", arch::machine.name));
        while (!reader.accept(")")) reader.word();
      } else if (settings_ == nullptr || !read_setting(reader, input.path)) {
        reader.complain(fmt::format(
            "`{}` is not supported; a script may hold GROUP, INPUT{}", reader.peek(),
            settings_ == nullptr ? " and AS_NEEDED" : ", ENTRY, EXTERN, VERSION and NAME = VALUE"));
      }
    }
  }

  std::vector<LinkInput> inputs;

 private:
  bool read_setting(ScriptReader& reader, const std::string& path) {
    if (reader.accept("VERSION")) {
      settings_->version_scripts.push_back({path, std::string(reader.block())});
    } else if (reader.accept("ENTRY")) {
      reader.expect("(");
      if (std::string name = reader.word(); settings_->entry.empty())
        settings_->entry = std::move(name);
      reader.expect(")");
    } else if (reader.accept("EXTERN")) {
      for (reader.expect("("); !reader.accept(")");)
        if (!reader.accept(",")) settings_->undefined.push_back(reader.word());
    } else if (is_assignment(reader.rest())) {
      std::string text;
      while (!reader.accept(";")) text += reader.word();
      const size_t equals = text.find('=');
      settings_->defined.emplace_back(text.substr(0, equals), text.substr(equals + 1));
    } else {
      return false;
    }
    return true;
  }

  void read_files(ScriptReader& reader, const LinkInput& script, int depth) {
    if (depth > depth_limit) reader.complain("AS_NEEDED is nested too deeply");
    reader.expect("(");
    while (!reader.accept(")")) {
      if (reader.accept(",")) continue;
      LinkInput named = script;
      if (reader.accept("AS_NEEDED")) {
        named.as_needed = true;
        read_files(reader, named, depth + 1);
        continue;
      }
      if (++named_count_ > max_named_files)
        reader.complain("scripts name more than 100,000 files; name each of them once");
      const std::string name = reader.word();
      const std::optional<std::string> path = locate(name, script);
      if (!path)
        reader.complain(fmt::format("cannot find {}; install it, or add its folder", name));
      named.path = *path;
      named.needed_name = name.starts_with("-l") ? name_of(*path) : name;
      named.prefer_soname = true;
      expand(named, depth + 1);
    }
  }

  std::optional<std::string> locate(const std::string& name, const LinkInput& script) const {
    LibrarySearch search = search_;
    search.static_only |= script.static_only;
    if (name.starts_with("-l")) return find_library(name.substr(2), search);
    if (name.starts_with('=')) return search.sysroot + name.substr(1);
    if (name.starts_with('/'))
      return script.path.starts_with(search.sysroot) ? search.sysroot + name : name;
    // A logged build is cached, and must not depend on the working folder.
    if (search.log == nullptr) search.folders.insert(search.folders.begin(), ".");
    search.folders.insert(search.folders.begin(), folder_of(script.path));
    return find_library(":" + name, search);
  }

  LibrarySearch search_;
  LinkRequest* settings_;
  size_t named_count_ = 0;
};

}  // namespace

ScriptReader::ScriptReader(std::string_view text, std::string path, std::string_view punctuation)
    : text_(text), path_(std::move(path)), punctuation_(punctuation) {
  advance();
}

void ScriptReader::advance() {
  constexpr std::string_view spaces = " \t\r\n\f\v";
  const auto past = [&](std::string_view closer, size_t from) {
    const size_t found = text_.find(closer, from);
    return found == std::string_view::npos ? text_.size() : found + closer.size();
  };
  position_ += token_.size();
  for (;;) {
    position_ = std::min(text_.find_first_not_of(spaces, position_), text_.size());
    const std::string_view rest = text_.substr(position_);
    if (!rest.starts_with("/*") && !rest.starts_with('#')) break;
    position_ = rest[0] == '#' ? past("\n", position_) : past("*/", position_ + 2);
  }
  size_t end = position_;
  if (text_.substr(end).starts_with('"')) {
    end = past("\"", end + 1);
  } else {
    while (end < text_.size() && spaces.find(text_[end]) == std::string_view::npos) {
      if (text_.substr(end).starts_with("::")) {  // within a C++ name
        ++end;
      } else if (punctuation_.find(text_[end]) != std::string_view::npos) {
        break;
      }
      ++end;
    }
    if (end == position_ && end < text_.size()) ++end;
  }
  token_ = text_.substr(position_, end - position_);
}

bool ScriptReader::accept(std::string_view token) {
  if (token_ != token) return false;
  advance();
  return true;
}

void ScriptReader::expect(std::string_view token) {
  if (!accept(token))
    complain(fmt::format("expected `{}`, found {}", token,
                         at_end() ? "the end" : fmt::format("`{}`", token_)));
}

std::string ScriptReader::word() {
  if (at_end()) complain("the script ends too early");
  std::string_view text = token_;
  if (text.size() >= 2 && text.front() == '"' && text.back() == '"')
    text = text.substr(1, text.size() - 2);
  advance();
  return std::string(text);
}

std::string_view ScriptReader::block() {
  expect("{");
  const size_t start = position_;
  for (int depth = 0; depth > 0 || peek() != "}"; word())
    depth += static_cast<int>(peek() == "{") - static_cast<int>(peek() == "}");
  const std::string_view inside = text_.substr(start, position_ - start);
  advance();
  return inside;
}

void ScriptReader::complain(std::string_view cause) const {
  fail("{}:{}: {}", path_, 1 + std::count(text_.begin(), text_.begin() + position_, '\n'), cause);
}

bool looks_like_script(std::string_view text) {
  constexpr auto commands = std::to_array<std::string_view>(
      {"GROUP", "INPUT", "OUTPUT_FORMAT", "OUTPUT_ARCH", "SEARCH_DIR", "SECTIONS", "VERSION",
       "ENTRY", "MEMORY", "PHDRS", "PROVIDE", "EXTERN"});
  ScriptReader reader(text.substr(0, 1 << 16), "", script_punctuation);
  for (const std::string_view command : commands)
    if (reader.accept(command)) return reader.peek() == "(" || reader.peek() == "{";
  return is_assignment(reader.rest());
}

}  // namespace omos::linker

namespace omos {

std::vector<LinkInput> expand_script(const LinkInput& input, const LibrarySearch& search,
                                     LinkRequest* settings) {
  linker::ScriptExpander expander(search, settings);
  expander.expand(input, 0);
  return std::move(expander.inputs);
}

}  // namespace omos
