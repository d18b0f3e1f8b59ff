// The tools' command lines and output.
#include "server/tools/tools.h"

#include <getopt.h>

#include <cstdio>

#include "base/escapes.h"
#include "base/files.h"
#include "base/process.h"
#include "proto/folders.h"
#include "server/tools/reports.h"

namespace omos {
namespace {

using namespace tools;

constexpr int usage_status = 2;

struct Tool {
  std::string_view name;
  std::string_view usage;
  std::string_view purpose;
  std::string_view options;  // besides --help and --json
  size_t least_operands;
  size_t most_operands;
  Report (*run)(const Invocation&);
};

constexpr Tool all_tools[] = {
    {"blueprints", "blueprints", "Lists the namespace, with each blueprint's first comment.", "", 0,
     0, report_blueprints},
    {"check", "check FILE...",
     "Evaluates and links blueprints, and only reports errors and warnings.", "", 1, SIZE_MAX,
     check_blueprints},
    {"explain-symbol", "explain FILE SYMBOL", "Traces SYMBOL's bindings through the operators.", "",
     2, 2, explain_symbol},
    {"export", "export FILE -o OUT [--shared|--relocatable]",
     "Writes an ordinary ELF file from a blueprint of objects.", "osr", 1, 1, export_blueprint},
    {"graph", "graph FILE [--dot]", "Prints the m-graph, as a tree or for Graphviz.", "d", 1, 1,
     report_graph},
    {"nm", "nm FILE", "Lists visible functions (T) and variables (D), and unbound references (U).",
     "", 1, 1, report_symbols},
};

constexpr option long_options[] = {{"help", no_argument, nullptr, 'h'},
                                   {"json", no_argument, nullptr, 'j'},
                                   {"dot", no_argument, nullptr, 'd'},
                                   {"output", required_argument, nullptr, 'o'},
                                   {"shared", no_argument, nullptr, 's'},
                                   {"relocatable", no_argument, nullptr, 'r'},
                                   {}};

enum class Request { run, help, misuse };

Request parse(const Tool& tool, const std::vector<std::string>& args, Invocation& invocation) {
  std::vector<char*> words = exec_array(args);
  const int count = static_cast<int>(args.size());
  optind = 0;
  for (int letter = 0;
       (letter = ::getopt_long(count, words.data(), "ho:", long_options, nullptr)) != -1;) {
    if (letter == 'h') return Request::help;
    if (letter != 'j' && tool.options.find(static_cast<char>(letter)) == std::string_view::npos)
      return Request::misuse;
    if (letter == 'o') invocation.output = optarg;
    invocation.json |= letter == 'j';
    invocation.dot |= letter == 'd';
    invocation.shared |= letter == 's';
    invocation.relocatable |= letter == 'r';
  }
  invocation.operands.assign(words.begin() + optind, words.begin() + count);
  const size_t operands = invocation.operands.size();
  const bool fits = operands >= tool.least_operands && operands <= tool.most_operands &&
                    (tool.name != "export" || !invocation.output.empty()) &&
                    !(invocation.shared && invocation.relocatable);
  return fits ? Request::run : Request::misuse;
}

Report run(const Tool& tool, Invocation invocation) {
  try {
    const ScratchFolder derived;
    InputLog inputs;
    invocation.evaluation = {real_path("."), {}, derived.path(), &inputs};
    for (char** variable = environ; *variable != nullptr; ++variable)
      invocation.evaluation.variables.emplace_back(*variable);
    for (const std::string& variable : user_root_variables())
      invocation.evaluation.variables.push_back(variable);
    return tool.run(invocation);
  } catch (const Error& error) {
    Report report{.errors = {error.what()}, .status = static_cast<int>(error.status())};
    report.json["error"] = error.what();
    return report;
  }
}

int print(Report report, bool as_json) {
  report.json["warnings"] = Json::arrayValue;
  for (const std::string& warning : report.warnings) {
    report.json["warnings"].append(warning);
    fmt::print(stderr, "omosctl: warning: {}\n", warning);
  }
  for (const std::string& error : report.errors) fmt::print(stderr, "omosctl: {}\n", error);
  if (as_json) report.text = json_document(report.json);
  if (std::fputs(report.text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0)
    return report.status;
  std::perror("omosctl: standard output");
  return static_cast<int>(Status::failed);
}

}  // namespace

int run_blueprint_tool(const std::vector<std::string>& args) {
  for (const Tool& tool : all_tools) {
    if (args.empty() || args[0] != tool.name) continue;
    Invocation invocation;
    const Request request = parse(tool, args, invocation);
    if (request == Request::run) return print(run(tool, invocation), invocation.json);
    fmt::print(request == Request::help ? stdout : stderr, "usage: omosctl {} [--json]\n{}\n",
               tool.usage, tool.purpose);
    return request == Request::help ? 0 : usage_status;
  }
  fmt::print(stderr,
             "usage: omosd --tool blueprints|check|explain-symbol|export|graph|nm ARG...\n");
  return usage_status;
}

}  // namespace omos
