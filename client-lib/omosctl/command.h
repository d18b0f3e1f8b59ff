// What a command of omosctl is. The parser, the help, the manual and completion read one table.
#pragma once

#include <limits>
#include <map>
#include <string>
#include <vector>

namespace omos {

struct Invocation {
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

struct Option {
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

struct Command {
  const char* name;
  Operands operands;
  const char* summary;
  int (*run)(const Invocation&);
  std::vector<Option> options;
  std::vector<const char*> examples;
};

const std::vector<Command>& all_commands();

// wrap.cc
int wrap_command(const Invocation& call);
int unwrap_command(const Invocation& call);
// run.cc
int run_command(const Invocation& call);
int profile_command(const Invocation& call);
int tool_command(const Invocation& call);  // those that omosd serves without a daemon
// debug.cc
int debug_command(const Invocation& call);
// bench.cc
int bench_command(const Invocation& call);
// images.cc
int build_command(const Invocation& call);
int ls_command(const Invocation& call);
int show_command(const Invocation& call);
int explain_command(const Invocation& call);
// map.cc
int map_command(const Invocation& call);
// conflicts.cc
int conflicts_command(const Invocation& call);
// daemon.cc
int stats_command(const Invocation& call);
int evict_command(const Invocation& call);
int pin_command(const Invocation& call);  // and unpin
int gc_command(const Invocation& call);
int verify_command(const Invocation& call);
int rerandomize_command(const Invocation& call);
int status_command(const Invocation& call);
int start_command(const Invocation& call);
int stop_command(const Invocation& call);
int log_command(const Invocation& call);
int config_command(const Invocation& call);
// doctor.cc
int doctor_command(const Invocation& call);
// describe.cc
int generate_command(const Invocation& call);
std::string overview_help();
std::string command_help(const Command& command);

}  // namespace omos
