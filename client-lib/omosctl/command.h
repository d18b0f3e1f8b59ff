// What a command of omosctl is. The parser, the help, the manual and completion read one table.
#pragma once

#include <limits>
#include <map>
#include <string>
#include <vector>

namespace omos {

struct CommandCall {
  std::string command;
  std::vector<std::string> operands;
  std::map<std::string, std::vector<std::string>> options;  // those given, by long name

  bool has(const std::string& option) const { return options.contains(option); }
  bool json() const { return has("--json"); }
  std::vector<std::string> values(const std::string& option) const;
  std::string value(const std::string& option) const;  // the last one, or ""
  // What --with and --fastest put around the program, innermost first.
  std::vector<std::string> blueprints() const;
  int count(const std::string& option, int otherwise) const;  // a positive number
};

struct SubcommandOption {
  const char* name;
  const char* value;  // what the help calls it; "" for a flag
  const char* help;
  const char* letter = "";
};

struct Operands {
  static constexpr size_t any = std::numeric_limits<size_t>::max();

  const char* synopsis = "";
  size_t least = 0;
  size_t most = 0;
  bool command_line = false;  // the first ends omosctl's options; the rest are the program's
};

struct Subcommand {
  const char* name;
  Operands operands;
  const char* summary;
  int (*run)(const CommandCall&);
  std::vector<SubcommandOption> options;
  std::vector<const char*> examples;
};

const std::vector<Subcommand>& all_commands();

// wrap.cc
int wrap_command(const CommandCall& call);
int unwrap_command(const CommandCall& call);
// run.cc
int run_command(const CommandCall& call);
int profile_command(const CommandCall& call);
// shell.cc
int env_command(const CommandCall& call);
// tools.cc
int tool_command(const CommandCall& call);  // those of server/tools
int inspect_command(const CommandCall& call);
// debug.cc
int debug_command(const CommandCall& call);
// bench.cc
int bench_command(const CommandCall& call);
// images.cc
int build_command(const CommandCall& call);
int ls_command(const CommandCall& call);
int show_command(const CommandCall& call);
int explain_command(const CommandCall& call);
// map.cc
int map_command(const CommandCall& call);
// conflicts.cc
int conflicts_command(const CommandCall& call);
// cache.cc
int stats_command(const CommandCall& call);
int evict_command(const CommandCall& call);
int pin_command(const CommandCall& call);  // and unpin
int gc_command(const CommandCall& call);
int verify_command(const CommandCall& call);
int rerandomize_command(const CommandCall& call);
// daemon.cc
int status_command(const CommandCall& call);
int start_command(const CommandCall& call);
int stop_command(const CommandCall& call);
int log_command(const CommandCall& call);
int config_command(const CommandCall& call);
// doctor.cc
int doctor_command(const CommandCall& call);
// completion.cc
std::string bash_completion();
std::string zsh_completion();
// help.cc
int generate_command(const CommandCall& call);
std::string overview_help();
std::string command_help(const Subcommand& command);

}  // namespace omos
