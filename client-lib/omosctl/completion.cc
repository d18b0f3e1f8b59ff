// The table of commands as completion scripts for bash and zsh.
#include <fmt/core.h>

#include <boost/algorithm/string/replace.hpp>

#include "client-lib/omosctl/command.h"

namespace omos {
namespace {

bool takes_programs(const Subcommand& command) {
  return std::string_view(command.operands.synopsis).find("PROGRAM") != std::string_view::npos;
}

std::string zsh_text(std::string text) {
  boost::replace_all(text, "'", R"('\'')");
  boost::replace_all(text, "[", R"(\[)");
  boost::replace_all(text, "]", R"(\])");
  return text;
}

}  // namespace

std::string bash_completion() {
  std::string names;
  std::string cases;
  for (const Subcommand& command : all_commands()) {
    std::string options = "--help";
    for (const SubcommandOption& option : command.options)
      options += fmt::format(" {}", option.name);
    names += fmt::format(" {}", command.name);
    cases += fmt::format("    {}) options='{}'{} ;;\n", command.name, options,
                         takes_programs(command) ? " programs=1" : "");
  }
  return fmt::format(R"sh(# bash completion for omosctl
_omosctl() {{
  local word=$2 previous=$3 options='' programs=''
  if ((COMP_CWORD == 1)); then
    mapfile -t COMPREPLY < <(compgen -W 'help{}' -- "$word")
    return
  fi
  case ${{COMP_WORDS[1]}} in
{}  esac
  if [[ $previous == --with ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$(omosctl blueprints 2>/dev/null |
      grep -Eo '^[[:alnum:]_-]+')" -- "$word")
  elif [[ $word == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$options" -- "$word")
  elif [[ $programs && $previous != --into && $word != */* ]]; then
    mapfile -t COMPREPLY < <(compgen -c -- "$word")
  fi
}}
complete -o default -F _omosctl omosctl
)sh",
                     names, cases);
}

std::string zsh_completion() {
  std::string names;
  std::string cases;
  for (const Subcommand& command : all_commands()) {
    names += fmt::format("  '{}:{}'\n", command.name, zsh_text(command.summary));
    cases += fmt::format("  {}) _arguments '--help[Print help]'", command.name);
    for (const SubcommandOption& option : command.options)
      cases += fmt::format(" \\\n    '*{}[{}]{}'", option.name, zsh_text(option.help),
                           *option.value ? fmt::format(":{}:_files", option.value) : "");
    if (command.operands.command_line)
      cases += " '*::command:_normal'";
    else if (takes_programs(command))
      cases += " '*:program:_command_names -e'";
    else if (command.operands.most)
      cases += " '*:file:_files'";
    cases += " ;;\n";
  }
  return fmt::format(R"sh(#compdef omosctl
local -a subcommands
subcommands=(
{})
if ((CURRENT == 2)); then
  _describe command subcommands
  return
fi
shift words
((CURRENT--))
case $words[1] in
{}esac
)sh",
                     names, cases);
}

}  // namespace omos
