// omosctl: finds the command, parses its options, and reports failures.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "base/error.h"
#include "client-lib/omosctl/command.h"
#include "client-lib/omosctl/output.h"
#include "proto/omosctl.json.h"
#include "server/daemon/config/config.h"

namespace omos {
namespace {

[[noreturn]] void misuse(const Subcommand& command, std::string_view cause) {
  throw Error(Status::failed,
              fmt::format("{0}: {1}; see 'omosctl {0} --help'", command.name, cause));
}

const Subcommand& find_command(const std::string& name) {
  std::string hint = "see 'omosctl --help'";
  for (const Subcommand& command : all_commands()) {
    const std::string_view known = command.name;
    if (known == name) return command;
    if (name.size() > 2 && (known.starts_with(name) || std::ranges::is_permutation(known, name)))
      hint = fmt::format("did you mean '{}'?", known);
  }
  throw Error(Status::failed, fmt::format("no command '{}'; {}", printable(name), hint));
}

// Operands are what CLI11 leaves over: as positionals it would rewrite words such as "[a,b]".
std::vector<std::string> operands_among(const Subcommand& command, std::vector<std::string> rest) {
  for (auto word = rest.begin(); word != rest.end(); ++word) {
    if (*word == "--") {
      rest.erase(word);
      break;
    }
    if (word->starts_with('-')) misuse(command, "unknown option " + printable(*word));
    if (command.operands.command_line) break;
  }
  if (rest.size() < command.operands.least)
    misuse(command, fmt::format("expected {}", command.operands.synopsis));
  if (rest.size() > command.operands.most)
    misuse(command, fmt::format("unexpected '{}'", printable(rest[command.operands.most])));
  return rest;
}

// Returns false if the words only ask for help.
bool parse(const Subcommand& command, std::vector<std::string> words, CommandCall& call) {
  CLI::App parser;
  parser.allow_extras()->prefix_command(command.operands.command_line);
  for (const SubcommandOption& option : command.options) {
    const std::string names =
        fmt::format("{}{}{}", option.letter, *option.letter ? "," : "", option.name);
    parser.add_option(names)->expected(*option.value ? 1 : 0)->take_all();
  }
  try {
    std::reverse(words.begin(), words.end());
    parser.parse(words);
  } catch (const CLI::CallForHelp&) {
    return false;
  } catch (const CLI::ParseError& error) {
    if (const CLI::Option* json = parser.get_option_no_throw("--json"); json && json->count() > 0)
      call.options["--json"] = {};
    misuse(command, error.what());
  }
  call.command = command.name;
  for (const SubcommandOption& option : command.options) {
    const CLI::Option* parsed = parser.get_option(option.name);
    if (parsed->count() == 0) continue;
    call.options[option.name] = *option.value ? parsed->results() : std::vector<std::string>{};
  }
  call.operands = operands_among(command, parser.remaining());
  return true;
}

// Mistakes in the configuration. The daemon can only log them and the loader must print nothing, so
// this is where a user hears of them.
void warn_of_ignored_settings() {
  constexpr size_t most_shown = 10;
  const std::vector<std::string> problems = load_config().problems;
  for (size_t i = 0; i < std::min(problems.size(), most_shown); ++i)
    warn("ignoring " + printable(problems[i]));
  if (problems.size() > most_shown)
    warn(
        fmt::format("ignoring {} more; 'omosctl doctor' lists them", problems.size() - most_shown));
}

int dispatch(std::vector<std::string> words, CommandCall& call) {
  if (words.size() > 1 && words[0] == "--json") std::swap(words[0], words[1]);
  if (words.size() == 2 && words[0] == "help") words = {words[1], "--help"};
  if (words.empty()) {
    fmt::print(stderr, "{}", overview_help());
    return static_cast<int>(Status::failed);
  }
  if (words[0] == "help" || words[0] == "--help" || words[0] == "-h") {
    fmt::print("{}", overview_help());
    return 0;
  }
  if (words[0] == "--version") {
    fmt::print("omosctl {}\n", OMOS_VERSION);
    return 0;
  }
  const Subcommand& command = find_command(words[0]);
  if (!parse(command, {words.begin() + 1, words.end()}, call)) {
    fmt::print("{}", command_help(command));
    return 0;
  }
  if (command.run != doctor_command) warn_of_ignored_settings();  // it has them among its findings
  return command.run(call);
}

int report_failure(const CommandCall& call, const char* message, Status status) noexcept {
  std::fprintf(stderr, "omosctl: %s\n", message);
  try {
    control::CommandFailure failure;
    failure.set_error(message);
    failure.set_status(static_cast<int>(status));
    if (call.json()) print_json(failure);
  } catch (const std::exception&) {
    return static_cast<int>(Status::failed);
  }
  return static_cast<int>(status);
}

}  // namespace
}  // namespace omos

int main(int argc, char** argv) {
  omos::CommandCall call;
  try {
    const int status = omos::dispatch({argv + std::min(argc, 1), argv + argc}, call);
    if (std::fflush(stdout) != 0)
      throw omos::Error(omos::Status::failed, "cannot write to standard output");
    return status;
  } catch (const omos::Error& error) {
    return omos::report_failure(call, error.what(), error.status());
  } catch (const std::exception& error) {
    return omos::report_failure(call, error.what(), omos::Status::failed);
  }
}
