// The table of omosctl's commands.
#include "client-lib/omosctl/command.h"

#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "proto/passes.h"

namespace omos {

std::vector<std::string> CommandCall::values(const std::string& option) const {
  return has(option) ? options.at(option) : std::vector<std::string>{};
}

std::string CommandCall::value(const std::string& option) const {
  return values(option).empty() ? "" : options.at(option).back();
}

std::vector<std::string> CommandCall::blueprints() const {
  std::vector<std::string> calls = values("--with");
  // The last pass first, as in the wrappers that exist: their text selects their images.
  for (auto pass = pass_rows.rbegin(); pass != pass_rows.rend(); ++pass)
    if (pass->is_in_fastest && has("--fastest"))
      calls.push_back(fmt::format(R"((specialize "{}"))", pass->switch_name));
  return calls;
}

int CommandCall::count(const std::string& option, int otherwise) const {
  if (!has(option)) return otherwise;
  const std::string text = value(option);
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || *end != '\0' || number < 1)
    throw Error(Status::failed, fmt::format("{} takes a positive number, not '{}'", option, text));
  return number;
}

namespace {

constexpr Operands none;
constexpr Operands one_file{"FILE", 1, 1};
constexpr Operands some_files{"FILE...", 1, Operands::any};
constexpr Operands any_files{"[FILE...]", 0, Operands::any};
constexpr Operands command_line{"PROGRAM [ARG...]", 1, Operands::any, true};

constexpr SubcommandOption json{"--json", "", "Print one JSON object"};
constexpr SubcommandOption with{
    "--with", "NAME",
    "Apply a blueprint: a name, a file, or a call without its last operand. "
    "Repeat it to stack several; the first lies nearest the program"};
constexpr SubcommandOption except{
    "--except", "PATTERN",
    "Run the programs whose path matches natively; their children stay in the job. "
    "It is a regular expression, or a shell pattern if * starts it or follows a slash. May be "
    "repeated"};
constexpr SubcommandOption into{"--into", "DIR",
                                "The folder of wrappers (default ~/.local/share/omos/bin)"};

std::string fastest_help() {
  std::vector<std::string> names;
  for (const PassRow& pass : pass_rows)
    if (pass.is_in_fastest) names.emplace_back(pass.name);
  return "Also apply the opt-in passes, " + join(names, " and ");
}

}  // namespace

const std::vector<Subcommand>& all_commands() {
  static const std::string fastest_line = fastest_help();
  const SubcommandOption fastest{"--fastest", "", fastest_line.c_str()};
  // clang-format off
  static const std::vector<Subcommand> commands = {
    {"wrap", {"PROGRAM...", 1, Operands::any},
     "Write a wrapper named like each program, and build its image", wrap_command,
     {into, with, fastest,
      {"--elf", "", "Write a tiny ELF launcher, which keeps the caller's argv[0], not a script"},
      {"--no-build", "", "Leave the image to the first launch"},
      {"--allow-compiler", "", "Wrap compilers too; only for those that no ccache or sccache will run"},
      json},
     {"wrap cmake ffmpeg --into ~/bin", "wrap clang clang++ --allow-compiler",
      "wrap curl --with count-allocations"}},
    {"unwrap", {"[PROGRAM...]", 0, Operands::any},
     "Remove these wrappers, or all in the folder, unless they were edited", unwrap_command, {into, json},
     {"unwrap clang --into ~/bin"}},
    {"run", command_line, "Run a program from an image", run_command,
     {with, fastest, {"--children", "", "Start its descendants from images too"},
      {"--follow", "", "As --children, and apply --with and --fastest to each of them"}, except,
      {"--private", "", "Give it a daemon of its own, and sum up its launches at the end"}},
     {"run ffmpeg -version", "run --with '(trace-calls \"^SSL_\")' curl --version",
      "run --children --private make -j8"}},
    {"env", none, "Print what makes the shell, and all that it starts, a job: eval \"$(omosctl env)\"",
     env_command,
     {{"--shell", "SHELL", "Print it for sh (the default), fish or csh"}, except,
      {"--off", "", "Print what ends the job"}},
     {"env", "env --except /firefox --shell fish", "env --off"}},
    {"profile", command_line, "List the programs that a job starts, and what images would save",
     profile_command, {json}, {"profile make"}},
    {"bench", command_line, "Time a program from an image against plain execve", bench_command,
     {{"--runs", "N", "Runs of each kind (default: up to 200, as many as fit in 3 seconds)"},
      with, fastest, json},
     {"bench clang --version", "bench --runs 20 --json cmake -E true"}},
    {"debug", {"[PROGRAM [ARG...]]", 0, Operands::any, true},
     "Run a program from an image under gdb, or attach gdb to one", debug_command,
     {with, fastest, {"--ex", "COMMAND", "Have gdb run this command; may be repeated"},
      {"--pid", "PID", "Attach to this process instead", "-p"},
      {"--batch", "", "Have gdb exit after those commands"}},
     {"debug --ex 'break write' --ex run ls /", "debug --pid 1234"}},

    {"build", some_files, "Build images ahead of time", build_command, {with, fastest, json},
     {"build clang ./server.omos"}},
    {"check", some_files, "Report the errors in blueprints, and build nothing", tool_command,
     {with, fastest, json}, {"check server.omos"}},
    {"blueprints", none, "List the named blueprints", tool_command, {json}, {"blueprints"}},
    {"ls", none, "List the cached images", ls_command, {json}, {"ls"}},
    {"show", one_file, "Describe an image: modules, passes, call sites and huge pages",
     show_command, {with, fastest, json}, {"show clang"}},
    {"explain", {"FILE [SYMBOL]", 1, 2},
     "Say why the last launch hit or fell back, or what a symbol is bound to", explain_command,
     {with, fastest, json}, {"explain clang", "explain --with count-allocations curl malloc"}},
    {"map", one_file, "Print an image's address layout", map_command,
     {{"--svg", "OUT", "Draw it into this file; - is standard output"}, with, fastest, json},
     {"map clang --svg clang.svg"}},
    {"graph", one_file, "Print a blueprint's m-graph", tool_command,
     {{"--dot", "", "Print it for Graphviz"}, with, fastest, json}, {"graph server.omos --dot"}},
    {"nm", one_file, "List the symbols of a blueprint's module", tool_command, {with, fastest, json},
     {"nm server.omos"}},
    {"dump", {"FILE FOLDER", 2, 2}, "Build an image outside the cache, and write it as text after each pass",
     tool_command, {with, fastest, json}, {"dump ls steps", "dump --fastest clang steps"}},
    {"inspect", some_files, "Report what it takes to load each ELF file: libraries, symbols and relocations",
     inspect_command, {json}, {"inspect clang libwork.so"}},
    {"export", one_file, "Link a blueprint of objects into an ordinary ELF file", tool_command,
     {{"--output", "OUT", "The file to write", "-o"}, {"--shared", "", "Write a shared library"},
      {"--relocatable", "", "Write a relocatable object"}, json},
     {"export server.omos -o server"}},

    {"stats", none, "Count hits, builds, fallbacks and the space held, and estimate the time saved",
     stats_command, {{"--zero", "", "First set the counts to zero"}, json}, {"stats --json", "stats --zero"}},
    {"evict", any_files, "Drop the images of these files, or with these ids", evict_command,
     {{"--all", "", "Drop every image"}, with, fastest, json}, {"evict clang", "evict --all"}},
    {"pin", any_files, "Exempt these files' images from the disk budget, and list those exempt",
     pin_command, {with, fastest, json}, {"pin clang"}},
    {"unpin", some_files, "Undo pin", pin_command, {with, fastest, json}, {"unpin clang"}},
    {"gc", none, "Drop stale images and unused files", gc_command, {json}, {"gc"}},
    {"verify", none, "Check every cached region, and drop the images that use a damaged one",
     verify_command, {json}, {"verify"}},
    {"rerandomize", none, "Draw new addresses for the images that keep theirs", rerandomize_command,
     {json}, {"rerandomize"}},
    {"conflicts", none, "List the modules that could not have their address", conflicts_command,
     {{"--resolve", "", "First lay the window out afresh, and build the cached images again"}, json},
     {"conflicts", "conflicts --resolve"}},

    {"status", none, "Describe the daemon; the exit status is 1 if none runs", status_command,
     {json}, {"status"}},
    {"start", none, "Start the daemon", start_command, {json}, {"start"}},
    {"stop", none, "Stop the daemon", stop_command, {json}, {"stop"}},
    {"log", none, "Print the daemon's log", log_command,
     {{"--lines", "N", "Only the last N lines", "-n"}, json}, {"log -n 20"}},
    {"config", {"[NAME]", 0, 1},
     "Print each setting and where its value came from, or one value as seen from here",
     config_command, {json}, {"config", "config socket"}},
    {"doctor", none, "Check what this machine allows, and say how to mend what it lacks",
     doctor_command, {json}, {"doctor"}},
    {"generate", {"bash|zsh|man", 1, 1}, "Print a completion script, or the manual page",
     generate_command, {}, {"generate bash"}},
  };
  // clang-format on
  return commands;
}

}  // namespace omos
