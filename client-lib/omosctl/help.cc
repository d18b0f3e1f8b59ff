// The table of commands as help and as a manual page.
#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "base/error.h"
#include "base/text.h"
#include "client-lib/omosctl/command.h"
#include "proto/passes.h"

namespace omos {
namespace {

constexpr std::string_view operand_note =
    "FILE is a blueprint, a wrapper or an executable; a bare name that is no file here is sought "
    "on PATH. Data goes to standard output, and messages to standard error.";
constexpr std::string_view switch_note =
    "Each switch turns one pass on or off. Give it as --with '(specialize \"SWITCH\")'.";
constexpr std::string_view status_note =
    "The program's, for run, profile and debug. Otherwise 0 for success; 1 for a negative answer "
    "from status, doctor, evict or bench; 125 when OMOS fails or is misused; 126 when a blueprint "
    "cannot be built; 127 when a file is not found.";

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

std::string spelling_of(const SubcommandOption& option) {
  return fmt::format("{}{}{}{}{}", option.letter, *option.letter ? ", " : "", option.name,
                     *option.value ? " " : "", option.value);
}

std::string synopsis_of(const Subcommand& command) {
  return fmt::format("omosctl {}{}{}{}", command.name,
                     command.options.empty() ? "" : " [OPTION...]",
                     command.operands.most ? " " : "", command.operands.synopsis);
}

std::string roff(std::string_view text) {
  std::string result(text);
  boost::replace_all(result, "\\", R"(\e)");
  boost::replace_all(result, "-", R"(\-)");
  boost::replace_all(result, "'", R"(\(aq)");
  return result;
}

std::string switch_help(const PassRow& pass) {
  return fmt::format("{}. This turns it {}", pass.help, pass.is_on_by_default ? "off" : "on");
}

std::string manual_page() {
  std::string page = fmt::format(
      ".TH OMOSCTL 1 \"\" \"OMOS {}\" \"User Commands\"\n"
      ".SH NAME\nomosctl \\- wrap, run and inspect programs that start from cached images\n"
      ".SH SYNOPSIS\n.B omosctl\n.I COMMAND\n[\\fIOPTION\\fR...] [\\fIOPERAND\\fR...]\n"
      ".SH DESCRIPTION\n{}\n.SH COMMANDS\n",
      OMOS_VERSION, operand_note);
  for (const Subcommand& command : all_commands()) {
    page += fmt::format(".SS {}\n{}.\n", roff(synopsis_of(command)), roff(command.summary));
    for (const SubcommandOption& option : command.options)
      page += fmt::format(".TP\n.B {}\n{}.\n", roff(spelling_of(option)), roff(option.help));
    page += ".PP\n.EX\n";
    for (const char* example : command.examples)
      page += fmt::format("$ omosctl {}\n", roff(example));
    page += ".EE\n";
  }
  page += fmt::format(".SH SWITCHES\n{}\n", roff(switch_note));
  for (const PassRow& pass : pass_rows)
    if (!pass.switch_name.empty())
      page += fmt::format(".TP\n.B {}\n{}.\n", roff(pass.switch_name), roff(switch_help(pass)));
  return page + fmt::format(".SH EXIT STATUS\n{}\n.SH SEE ALSO\n.BR omos (1),\n.BR omosd (1)\n",
                            status_note);
}

}  // namespace

std::string overview_help() {
  std::string help =
      "usage: omosctl COMMAND [OPTION...] [OPERAND...]\n\n"
      "Wraps, runs and inspects programs that start from cached images.\n\nCommands:\n";
  for (const Subcommand& command : all_commands())
    help += fmt::format("  {:<12} {}\n", command.name, filled(command.summary, 15));
  return help + fmt::format(
                    "\n{}\n\nExamples:\n  omosctl bench clang --version\n"
                    "  omosctl wrap cmake --into ~/bin\n  omosctl wrap --help\n",
                    filled(operand_note, 0));
}

std::string command_help(const Subcommand& command) {
  std::string help =
      fmt::format("usage: {}\n\n{}.\n", synopsis_of(command), filled(command.summary, 0));
  if (!command.options.empty()) help += "\nOptions:\n";
  for (const SubcommandOption& option : command.options)
    help += fmt::format("  {:<17} {}\n", spelling_of(option), filled(option.help, 20));
  const auto is_with = [](const SubcommandOption& option) {
    return std::string_view(option.name) == "--with";
  };
  if (std::ranges::any_of(command.options, is_with)) {
    help += fmt::format("\n{}\n", filled(switch_note, 0));
    for (const PassRow& pass : pass_rows)
      if (!pass.switch_name.empty())
        help += fmt::format("  {:<17} {}\n", pass.switch_name, filled(switch_help(pass), 20));
  }
  help += "\nExamples:\n";
  for (const char* example : command.examples) help += fmt::format("  omosctl {}\n", example);
  return help;
}

int generate_command(const CommandCall& call) {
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
