// Matches arguments to options by GNU ld's rules, and finds the libraries that they name.
#include "server/ld/command_line.h"

#include <algorithm>
#include <unordered_map>

#include "base/files.h"
#include "base/text.h"
#include "server/ld/options.h"
#include "server/link/target.h"

namespace omos::ld {
namespace {

constexpr size_t max_response_files = 10'000;

using OptionIndex = std::unordered_map<std::string, const LdOption*>;

struct OptionMatch {
  const LdOption* option;
  std::optional<std::string> value;
};

// A long option takes one dash or two, and its value after `=`; a letter's value may follow at
// once.
OptionMatch match(const OptionIndex& index, const std::string& argument) {
  const bool two_dashes = argument.starts_with("--");
  const std::string body = argument.substr(two_dashes ? 2 : 1);
  const size_t equals = body.find('=');
  const std::string name = body.substr(0, equals);
  // -output is `-o utput`.
  if (const auto found = index.find(name);
      found != index.end() && name.size() > 1 && (two_dashes || name[0] != 'o'))
    return {found->second,
            equals != std::string::npos ? std::optional(body.substr(equals + 1)) : std::nullopt};
  if (const auto found = index.find(body.substr(0, 1)); found != index.end() && !two_dashes) {
    if (body.size() == 1) return {found->second};
    // These letters also begin long options that this linker lacks, such as -Trodata-segment.
    const bool ambiguous = body[0] == 'f' || name.ends_with("-segment") ||
                           (body[0] == 'e' && name.find('-') != std::string::npos);
    if (found->second->takes == Takes::value && !ambiguous) return {found->second, body.substr(1)};
  }
  fail("unknown option {}\n  see `ld --help` for the options that are supported", argument);
}

void find_inputs(Parser& parser) {
  LinkRequest& request = parser.request;
  LibrarySearch search{request.library_paths, parser.system_folders, false, request.sysroot};
  for (NamedInput& named : parser.inputs) {
    LinkInput& input = request.inputs.emplace_back(std::move(named.input));
    if (!named.is_library) continue;
    search.static_only = input.static_only || parser.relocatable;
    const std::optional<std::string> path = find_library(input.path, search);
    if (!path)
      throw Error(Status::not_found,
                  fmt::format("cannot find -l{}\n  install the library, or add its folder with -L",
                              input.path));
    input.needed_name = input.path.starts_with(':') ? input.path.substr(1) : name_of(*path);
    input.prefer_soname = true;
    input.path = *path;
  }
}

// The link itself expands scripts that only name files; their other commands must be known before.
void expand_scripts(Parser& parser) {
  LinkRequest& request = parser.request;
  const LibrarySearch search{request.library_paths, true,    request.is_static,
                             request.sysroot,       nullptr, &parser.command.read_files};
  for (LinkInput& input : std::exchange(request.inputs, {})) {
    const bool is_script = !input.is_raw_data && input.needed_name.empty() &&
                           !input.path.ends_with(".o") && !input.path.ends_with(".a") &&
                           file_kind(MappedFile(input.path).bytes()) == FileKind::linker_script;
    if (!is_script) {
      request.inputs.push_back(std::move(input));
      continue;
    }
    parser.command.read_files.push_back(input.path);
    for (LinkInput& named : expand_script(input, search, &request))
      request.inputs.push_back(std::move(named));
  }
}

void choose_kind(Parser& parser) {
  LinkRequest& request = parser.request;
  if (parser.relocatable && (parser.shared || parser.pie))
    fail("-r cannot be combined with -shared or -pie");
  if (request.emit_relocations && request.strip == Strip::all)
    fail("--emit-relocs cannot be combined with -s");
  request.kind = parser.pie ? OutputKind::pie : OutputKind::executable;
  if (parser.shared) request.kind = OutputKind::shared;
  if (parser.relocatable) request.kind = OutputKind::relocatable;
  request.is_static = !parser.shared && parser.mode.static_only &&
                      (!parser.pie || request.interpreter.empty()) &&
                      std::all_of(request.inputs.begin(), request.inputs.end(),
                                  [](const LinkInput& input) { return input.static_only; });
}

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (quote == 0 && std::string_view(" \t\r\n").find(byte) != std::string_view::npos) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (byte == '\\' && at + 1 < text.size()) {
      words.back() += text[++at];
    } else if (quote != 0 ? byte == quote : byte == '"' || byte == '\'') {
      quote = quote != 0 ? '\0' : byte;
    } else {
      words.back() += byte;
    }
  }
  return words;
}

void expand_into(std::vector<std::string>& all, const std::vector<std::string>& arguments,
                 std::vector<std::string>& files, int depth) {
  for (const std::string& argument : arguments) {
    if (!argument.starts_with('@') || !exists(argument.substr(1))) {
      all.push_back(argument);
      continue;
    }
    if (depth > 16) fail("response file {} includes itself", argument.substr(1));
    if (files.size() == max_response_files)
      fail("response files are read more than 10,000 times\n  name {} only once",
           argument.substr(1));
    files.push_back(argument.substr(1));
    expand_into(all, words_of(read_file(files.back())), files, depth + 1);
  }
}

}  // namespace

void Parser::add_input(const std::string& name, bool is_library) {
  if (!in_group) ++mode.search_group;
  inputs.push_back({mode, is_library});
  inputs.back().input.path = name;
  inputs.back().input.is_raw_data &= !is_library;
}

std::vector<std::string> expand_response_files(const std::vector<std::string>& arguments,
                                               std::vector<std::string>& files) {
  std::vector<std::string> all;
  expand_into(all, arguments, files, 0);
  return all;
}

LdCommand parse_command_line(const std::vector<std::string>& arguments) {
  OptionIndex index;
  for (const LdOption& option : options())
    for (std::string& name : split(option.names, " ")) index.emplace(std::move(name), &option);
  Parser parser;
  parser.request.output = "a.out";
  parser.request.build_id = BuildId::none;
  parser.request.eh_frame_header = parser.request.allow_library_undefined = false;
  parser.request.sysv_hash = parser.request.allow_text_relocations = true;
  for (size_t at = 0; at < arguments.size(); ++at) {
    std::string typed = arguments[at];
    if (typed.size() < 2 || typed[0] != '-') {
      parser.add_input(typed, false);
      continue;
    }
    auto [option, value] = match(index, typed);
    if (option->takes == Takes::nothing && value) fail("option {} takes no value", typed);
    if (option->takes == Takes::value && !value) {
      if (++at == arguments.size()) fail("option {} needs a value", typed);
      value = arguments[at];
      typed += " " + *value;
    }
    try {
      option->act(parser, value.value_or(""));
    } catch (const Error& error) {
      fail("option {}: {}", typed, error.what());
    }
    const bool names_inputs = option->names.starts_with("l ") || option->names.starts_with("L ");
    if (!names_inputs && !option->names.starts_with("plugin") && option->names != "print-blueprint")
      parser.command.settings.push_back(typed);
  }
  if (!parser.command.help && !parser.command.version_only) find_inputs(parser);
  choose_kind(parser);
  if (!parser.command.help && !parser.command.version_only) expand_scripts(parser);
  return std::move(parser.command);
}

std::string usage() {
  std::string text = "Usage: ld [OPTION]... FILE...\nOptions, which mean what they do in GNU ld:\n";
  for (const LdOption& option : options()) {
    std::vector<std::string> names = split(option.names, " ");
    for (std::string& name : names) {
      name.insert(0, name.size() == 1 ? "-" : "--");
      if (option.takes != Takes::nothing)
        name += option.takes == Takes::value ? " VALUE" : "[=VALUE]";
    }
    text += fmt::format("  {}\n", join(names, ", "));
  }
  // libtool looks for this line.
  return text + fmt::format("ld: supported targets: {}\n", linker::target::output_format);
}

}  // namespace omos::ld
