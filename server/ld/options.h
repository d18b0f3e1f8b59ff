// The table of options, and the state that they act on.
#pragma once

#include <span>

#include "server/ld/command_line.h"

namespace omos::ld {

struct NamedInput {
  LinkInput input;
  bool is_library;  // `input.path` is the NAME of -lNAME
};

struct Parser {
  void add_input(const std::string& name, bool is_library);

  LdCommand command;
  LinkRequest& request = command.request;
  LinkInput mode;  // what position-dependent options say of the next input
  std::vector<LinkInput> saved_modes;
  std::vector<NamedInput> inputs;
  bool in_group = false;
  bool shared = false;
  bool pie = false;
  bool relocatable = false;
  bool system_folders = true;
  bool allocates_commons = false;
  bool asks_about_stack = false;  // by --warn-execstack
  std::string default_script;
};

enum class Takes { nothing, value, optional_value };

struct LdOption {
  std::string_view names;  // without dashes, separated by spaces
  Takes takes;
  void (*act)(Parser& parser, const std::string& value);
};

std::span<const LdOption> options();

class OptionMatcher {
 public:
  struct Match {
    const LdOption* option;
    std::optional<std::string> value;
  };
  OptionMatcher();
  Match match(const std::string& argument) const;  // throws unless it is one that is supported

 private:
  using Named = std::pair<std::string_view, const LdOption*>;
  std::vector<Named> names_;  // sorted
};

using Arg = const std::string&;
void apply_keyword(Parser& parser, Arg word);  // of -z
void apply_plugin_option(Parser& parser, Arg option);
uint64_t number(Arg text, int base = 0);
// The position of `value` among the space-separated `choices`.
size_t choice(Arg value, std::string_view choices);

}  // namespace omos::ld
