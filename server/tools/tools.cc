// The tools' command lines and output.
#include "server/tools/tools.h"

#include <getopt.h>

#include <cstdio>

#include "base/escapes.h"
#include "base/files.h"
#include "base/json.h"
#include "base/process.h"
#include "base/text.h"
#include "base/variables.h"
#include "proto/folders.h"
#include "server/tools/progress_line.h"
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
  ToolReport (*run)(const ToolCall&);
};

constexpr Tool all_tools[] = {
    {"blueprints", "blueprints", "Lists the namespace, with each blueprint's first comment.", "", 0,
     0, report_blueprints},
    {"check", "check FILE...",
     "Evaluates and links blueprints, and only reports errors and warnings.", "", 1, SIZE_MAX,
     check_blueprints},
    {"dump", "dump FILE FOLDER", "Writes the image into FOLDER, as text, after each pass.", "", 2,
     2, dump_image},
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

enum class ToolAction { run, help, misuse };

ToolAction parse(const Tool& tool, const std::vector<std::string>& args, ToolCall& call) {
  std::vector<char*> words = exec_array(args);
  const int count = static_cast<int>(args.size());
  optind = 0;
  for (int letter = 0;
       (letter = ::getopt_long(count, words.data(), "ho:", long_options, nullptr)) != -1;) {
    if (letter == 'h') return ToolAction::help;
    if (letter != 'j' && tool.options.find(static_cast<char>(letter)) == std::string_view::npos)
      return ToolAction::misuse;
    if (letter == 'o') call.output = optarg;
    call.json |= letter == 'j';
    call.dot |= letter == 'd';
    call.shared |= letter == 's';
    call.relocatable |= letter == 'r';
  }
  call.operands.assign(words.begin() + optind, words.begin() + count);
  const size_t operands = call.operands.size();
  const bool fits = operands >= tool.least_operands && operands <= tool.most_operands &&
                    (tool.name != "export" || !call.output.empty()) &&
                    !(call.shared && call.relocatable);
  return fits ? ToolAction::run : ToolAction::misuse;
}

ToolReport run(const Tool& tool, ToolCall call) {
  try {
    const ScratchFolder derived;
    InputLog inputs;
    ProgressLine line;
    call.evaluation = {real_path("."), own_variables(), derived.path(), &inputs};
    call.evaluation.progress = [&](std::string_view stage) { line.show(stage); };
    call.evaluation.writes_coverage_notes = tool.name == "export";
    for (const std::string& variable : user_root_variables())
      call.evaluation.variables.push_back(variable);
    return tool.run(call);
  } catch (const Error& error) {
    ToolReport report{.errors = {error.what()}, .status = static_cast<int>(error.status())};
    report.json["error"] = error.what();
    return report;
  }
}

int print(ToolReport report, const std::vector<std::string>& compiler_warnings, bool as_json) {
  report.json["warnings"] = json_list(report.warnings);
  for (const std::string& text : compiler_warnings) {
    report.json["warnings"].append(text);
    fmt::print(stderr, "{}", text);
  }
  for (const std::string& warning : report.warnings)
    fmt::print(stderr, "omosctl: warning: {}\n", warning);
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
    std::vector<std::string> compiler_warnings;
    ToolCall call{.compiler_warnings = &compiler_warnings};
    const ToolAction action = parse(tool, args, call);
    if (action == ToolAction::run) return print(run(tool, call), compiler_warnings, call.json);
    fmt::print(action == ToolAction::help ? stdout : stderr, "usage: omosctl {} [--json]\n{}\n",
               tool.usage, tool.purpose);
    return action == ToolAction::help ? 0 : usage_status;
  }
  std::vector<std::string> names;
  for (const Tool& tool : all_tools) names.emplace_back(tool.name);
  fmt::print(stderr, "usage: omosd --tool {} ARG...\n", join(names, "|"));
  return usage_status;
}

}  // namespace omos
