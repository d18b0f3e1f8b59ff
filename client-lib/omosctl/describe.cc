// The table of commands as help, as a manual page, and as completion for bash and zsh.
#include "base/error.h"
#include "base/text.h"
#include "client-lib/omosctl/command.h"

namespace omos {
namespace {

constexpr std::string_view operand_note =
    "FILE is a blueprint, a wrapper or an executable; a bare name that is no file here is sought "
    "on PATH. Data goes to standard output, and messages to standard error.";
constexpr std::string_view status_note =
    "The program's, for run, profile and debug. Otherwise 0 for success; 1 for a negative answer "
    "from status, doctor, evict or bench; 125 when OMOS fails or is misused; 126 when a blueprint "
    "cannot be built; 127 when a file is not found.";

std::string replaced(std::string_view text, char letter, std::string_view spelling) {
  std::string result;
  for (const char& each : text) result += each == letter ? spelling : std::string_view(&each, 1);
  return result;
}

// Broken into lines of 80 columns, given that the first starts at column `indent`.
std::string filled(std::string_view text, size_t indent) {
  std::string result;
  size_t column = indent;
  for (const std::string& word : split(text, " ")) {
    if (column > indent) {
      const bool fits = column + 1 + word.size() <= 80;
      result += fits ? " " : "\n" + std::string(indent, ' ');
      column = fits ? column + 1 : indent;
    }
    result += word;
    column += word.size();
  }
  return result;
}

std::string spelling_of(const Option& option) {
  return fmt::format("{}{}{}{}{}", option.letter, *option.letter ? ", " : "", option.name,
                     *option.value ? " " : "", option.value);
}

std::string synopsis_of(const Command& command) {
  return fmt::format("omosctl {}{}{}{}", command.name,
                     command.options.empty() ? "" : " [OPTION...]",
                     command.operands.most ? " " : "", command.operands.synopsis);
}

std::string roff(std::string_view text) {
  return replaced(replaced(replaced(text, '\\', "\\e"), '-', "\\-"), '\'', "\\(aq");
}

std::string manual_page() {
  std::string page = fmt::format(
      ".TH OMOSCTL 1 \"\" \"OMOS {}\" \"User Commands\"\n"
      ".SH NAME\nomosctl \\- wrap, run and inspect programs that start from cached images\n"
      ".SH SYNOPSIS\n.B omosctl\n.I COMMAND\n[\\fIOPTION\\fR...] [\\fIOPERAND\\fR...]\n"
      ".SH DESCRIPTION\n{}\n.SH COMMANDS\n",
      OMOS_VERSION, operand_note);
  for (const Command& command : all_commands()) {
    page += fmt::format(".SS {}\n{}.\n", roff(synopsis_of(command)), roff(command.summary));
    for (const Option& option : command.options)
      page += fmt::format(".TP\n.B {}\n{}.\n", roff(spelling_of(option)), roff(option.help));
    page += ".PP\n.EX\n";
    for (const char* example : command.examples)
      page += fmt::format("$ omosctl {}\n", roff(example));
    page += ".EE\n";
  }
  return page + fmt::format(".SH EXIT STATUS\n{}\n.SH SEE ALSO\n.BR omos (1),\n.BR omosd (1)\n",
                            status_note);
}

bool takes_programs(const Command& command) {
  return std::string_view(command.operands.synopsis).find("PROGRAM") != std::string_view::npos;
}

std::string bash_completion() {
  std::string names;
  std::string cases;
  for (const Command& command : all_commands()) {
    std::string options = "--help";
    for (const Option& option : command.options) options += fmt::format(" {}", option.name);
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

std::string zsh_text(std::string_view text) {
  return replaced(replaced(replaced(text, '\'', "'\\''"), '[', "\\["), ']', "\\]");
}

std::string zsh_completion() {
  std::string names;
  std::string cases;
  for (const Command& command : all_commands()) {
    names += fmt::format("  '{}:{}'\n", command.name, zsh_text(command.summary));
    cases += fmt::format("  {}) _arguments '--help[Print help]'", command.name);
    for (const Option& option : command.options)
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

}  // namespace

std::string overview_help() {
  std::string help =
      "usage: omosctl COMMAND [OPTION...] [OPERAND...]\n\n"
      "Wraps, runs and inspects programs that start from cached images.\n\nCommands:\n";
  for (const Command& command : all_commands())
    help += fmt::format("  {:<12} {}\n", command.name, filled(command.summary, 15));
  return help + fmt::format(
                    "\n{}\n\nExamples:\n  omosctl bench clang --version\n"
                    "  omosctl wrap cmake --into ~/bin\n  omosctl wrap --help\n",
                    filled(operand_note, 0));
}

std::string command_help(const Command& command) {
  std::string help =
      fmt::format("usage: {}\n\n{}.\n", synopsis_of(command), filled(command.summary, 0));
  if (!command.options.empty()) help += "\nOptions:\n";
  for (const Option& option : command.options)
    help += fmt::format("  {:<17} {}\n", spelling_of(option), filled(option.help, 20));
  help += "\nExamples:\n";
  for (const char* example : command.examples) help += fmt::format("  omosctl {}\n", example);
  return help;
}

int generate_command(const Invocation& call) {
  const std::string& kind = call.operands[0];
  if (kind == "bash")
    fmt::print("{}", bash_completion());
  else if (kind == "zsh")
    fmt::print("{}", zsh_completion());
  else if (kind == "man")
    fmt::print("{}", manual_page());
  else
    throw Error(Status::failed, "generate: expected bash, zsh or man");
  return 0;
}

}  // namespace omos
