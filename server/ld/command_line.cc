// Applies the arguments in order, and then finds the scripts and libraries that they name.
#include "server/ld/command_line.h"

#include <algorithm>
#include <map>

#include "base/files.h"
#include "base/text.h"
#include "base/variables.h"
#include "server/ld/options.h"
#include "server/link/target.h"

namespace omos::ld {
namespace {

constexpr size_t max_response_files = 10'000;

LibrarySearch search_of(Parser& parser) {
  const LinkRequest& request = parser.request;
  return {request.library_paths,     parser.system_folders, false, request.sysroot, nullptr,
          &parser.command.read_files};
}

// A script that is not in the working folder is sought in those of -L.
std::string find_script(Parser& parser, const std::string& name) {
  std::string path = under_sysroot(name, parser.request.sysroot);
  if (exists(path) || path.starts_with('/')) return path;
  return find_library(":" + path, search_of(parser)).value_or(path);
}

// The link itself expands scripts that only name files; their other commands must be known before.
// They are read before any library is sought, since SEARCH_DIR counts for all.
void expand_scripts(Parser& parser) {
  LinkRequest& request = parser.request;
  if (!parser.default_script.empty() &&
      std::ranges::none_of(parser.inputs,
                           [](const NamedInput& named) { return named.input.is_main_script; })) {
    parser.add_input(parser.default_script, false);
    parser.inputs.back().input.is_main_script = true;
  }
  for (NamedInput& named : std::exchange(parser.inputs, {})) {
    LinkInput& input = named.input;
    if (!named.is_library)
      input.path = input.is_main_script ? find_script(parser, input.path)
                                        : under_sysroot(input.path, request.sysroot);
    const bool is_script = input.is_main_script ||
                           (!named.is_library && !input.is_raw_data && !input.only_symbols &&
                            !input.path.ends_with(".o") && !input.path.ends_with(".a") &&
                            !input.path.ends_with(".rlib") &&
                            file_kind(MappedFile(input.path).bytes()) == FileKind::linker_script);
    if (!is_script) {
      parser.inputs.push_back(std::move(named));
      continue;
    }
    parser.command.read_files.push_back(input.path);
    for (LinkInput& expanded : expand_script(input, search_of(parser), &request))
      parser.inputs.push_back({std::move(expanded), false});
  }
  for (auto* scripts : {&request.version_scripts, &request.dynamic_lists})
    for (ExportScript& script : *scripts)
      if (!script.text) script.path = find_script(parser, script.path);
}

void find_inputs(Parser& parser) {
  LinkRequest& request = parser.request;
  LibrarySearch search = search_of(parser);
  std::map<std::pair<std::string, bool>, std::optional<std::string>> found;
  for (NamedInput& named : parser.inputs) {
    LinkInput& input = request.inputs.emplace_back(std::move(named.input));
    if (!named.is_library) continue;
    search.static_only = input.static_only || parser.relocatable;
    std::optional<std::string>& path = found[{input.path, search.static_only}];
    if (!path) path = find_library(input.path, search);
    if (!path)
      throw Error(Status::not_found,
                  fmt::format("cannot find -l{}\n  install the library, or add its folder with -L",
                              input.path));
    input.needed_name = input.path.starts_with(':') ? input.path.substr(1) : name_of(*path);
    input.prefer_soname = true;
    input.path = *path;
  }
}

void choose_kind(Parser& parser) {
  LinkRequest& request = parser.request;
  if (parser.relocatable && (parser.shared || parser.pie))
    fail("-r cannot be combined with -shared or -pie");
  if (parser.relocatable && (parser.allocates_commons || request.folding != Folding::none))
    fail("-r cannot be combined with -d or --icf");
  if (request.emit_relocations && request.strip == Strip::all)
    fail("--emit-relocs cannot be combined with -s");
  request.kind = parser.pie ? OutputKind::pie : OutputKind::executable;
  if (parser.shared) request.kind = OutputKind::shared;
  if (parser.relocatable) request.kind = OutputKind::relocatable;
  request.is_static = !parser.shared && parser.mode.static_only &&
                      (!parser.pie || request.interpreter.empty()) &&
                      std::ranges::all_of(request.inputs, &LinkInput::static_only);
}

// What GNU ld takes from the environment, or from its default script.
void add_defaults(Parser& parser) {
  LinkRequest& request = parser.request;
  if (request.output.empty()) request.output = "a.out";
  if (const std::string path = variable("LD_RUN_PATH"); !request.run_path && !path.empty())
    request.run_path = path;
  request.environment_paths = split(variable("LD_LIBRARY_PATH"), ":");
  request.make_flags = variable("CARGO_MAKEFLAGS", variable("MAKEFLAGS"));
  request.exports_data_bounds = request.export_all && !parser.shared;
  if (parser.asks_about_stack && request.executable_stack.value_or(false))
    parser.command.complaints.emplace_back("-z execstack makes the stack executable");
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
  const OptionMatcher matcher;
  Parser parser;
  parser.request.build_id = BuildId::none;
  parser.request.eh_frame_header = parser.request.allow_library_undefined = false;
  parser.request.sysv_hash = parser.request.allow_text_relocations = true;
  for (size_t at = 0; at < arguments.size(); ++at) {
    std::string typed = arguments[at];
    if (typed.size() < 2 || typed[0] != '-') {
      parser.add_input(typed, false);
      continue;
    }
    auto [option, value] = matcher.match(typed);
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
  if (parser.command.help || parser.command.version_only) return std::move(parser.command);
  expand_scripts(parser);
  find_inputs(parser);
  choose_kind(parser);
  add_defaults(parser);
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
