// The commands by which GCC's lto-wrapper and LLVM's llvm-lto2 are run. Neither runs a linker.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/process.h"
#include "base/text.h"
#include "base/variables.h"
#include "server/link/lto/compiler.h"

namespace omos::linker {
namespace {

std::optional<std::string> find_program(const Linker& linker, const std::string& name) {
  for (const std::string& folder : split(variable("PATH", "/usr/bin:/bin"), ":")) {
    if (!folder.starts_with('/')) continue;
    std::string program = path_from(folder, name);
    if (linker.request.log != nullptr) linker.request.log->note(InputKind::content, program);
    if (::access(program.c_str(), X_OK) == 0) return program;
  }
  return std::nullopt;
}

std::string_view gcc_resolution(const LtoSymbol& symbol, const LtoResolution& resolution) {
  if (resolution.prevails)
    return resolution.used_outside ? "PREVAILING_DEF" : "PREVAILING_DEF_IRONLY";
  if (symbol.defined) return resolution.in_lto ? "PREEMPTED_IR" : "PREEMPTED_REG";
  if (!resolution.defined) return "UNDEF";
  if (resolution.redefined || resolution.in_library) return "RESOLVED_DYN";
  return resolution.in_lto ? "RESOLVED_IR" : "RESOLVED_EXEC";
}

// Each of the driver's options is in single quotes. The output's name does not shape the code.
void note_gcc_options(std::string_view options, LtoCommand& command) {
  constexpr std::array file_options{
      "-fprofile",        "-fauto-profile", "-fbranch-prob", "-ftest-coverage", "-coverage",
      "-fdump",           "-fplugin",       "-fstack-usage", "-fopt-info",      "-fsave-opt",
      "-fcallgraph-info", "-gsplit-dwarf",  "-save-temps",   "-specs",          "-wrapper",
      "-fanalyzer",       "-march=native",  "-mtune=native", "-foffload"};
  bool is_output = false;
  for (size_t start = 0; start < options.size();) {
    const size_t end = std::min(options.find("' '", start), options.size());
    const std::string_view option = options.substr(start + 1, end - start - 1);
    start = end + 2;
    if (std::exchange(is_output, option == "-o" || option == "-dumpdir")) continue;
    command.key.append(option).push_back('\0');
    command.uses_other_files |= std::ranges::any_of(
        file_options, [&](const char* known) { return option.starts_with(known); });
  }
}

}  // namespace

std::string response_word(std::string_view text) {
  std::string word;
  for (const char byte : text) {
    if (std::string_view(" \t\n\"'\\").find(byte) != std::string_view::npos) word += '\\';
    word += byte;
  }
  return word;
}

// That of the LLVM release that wrote the bitcode is preferred.
std::string llvm_tool(const Linker& linker, const std::string& name,
                      const std::vector<LtoInput>& inputs) {
  int newest = 0;
  for (const LtoInput& input : inputs)
    newest = std::max(newest, std::atoi(bitcode_major_version(input.file->bytes).c_str()));
  for (const std::string& candidate : {fmt::format("{}-{}", name, newest), name})
    if (auto found = find_program(linker, candidate)) return *found;
  for (int release = 30; release > newest; --release)
    if (auto found = find_program(linker, fmt::format("{}-{}", name, release))) return *found;
  fail("{} needs {} to be compiled\n  install {}", inputs[0].file->name, name,
       name == "clang" ? name : "llvm");
}

LtoCommand gcc_command(const Linker& linker, const std::vector<LtoInput>& inputs, bool partial) {
  const std::optional<std::string> on_path = find_program(linker, "gcc");
  const std::string gcc =
      linker.request.lto.gcc_driver.empty() ? on_path.value_or("") : linker.request.lto.gcc_driver;
  if (gcc.empty()) fail("{} needs GCC to be compiled\n  install gcc", inputs[0].file->name);
  std::string wrapper = linker.request.lto.gcc_wrapper;
  if (wrapper.empty())
    wrapper = split(run_process({gcc, "-print-prog-name=lto-wrapper"}).output, "\n").at(0);
  LtoCommand command{
      {wrapper, path_from(folder_of(wrapper), "lto1"), find_program(linker, "as").value_or("")}};
  if (linker.request.lto.gcc_options)
    for (const std::string& folder : split(variable("COMPILER_PATH"), ":"))
      command.programs.push_back(path_from(folder, "as"));
  std::string_view kind = linker.request.kind == OutputKind::pie ? "pie" : "exec";
  if (linker.shared()) kind = "dyn";
  if (partial) kind = "nolto-rel";  // weak definitions stay weak
  const LtoSettings& settings = linker.request.lto;
  const std::string options =
      "'-frandom-seed=0' " + settings.gcc_options.value_or("'-flto-partition=one'");
  if (options.find("'-flinker-output=rel'") != std::string::npos)
    fail("-flinker-output=rel is not supported\n  leave it out, and -r gives machine code");
  command.variables = {{"COLLECT_GCC", gcc}, {"COLLECT_GCC_OPTIONS", options}};
  command.words = {wrapper, fmt::format("-fresolution={}/notes", LtoCommand::scratch_mark),
                   fmt::format("-flinker-output={}", kind)};
  command.words.insert(command.words.end(), settings.gcc_wrapper_options.begin(),
                       settings.gcc_wrapper_options.end());
  command.key = gcc;
  command.uses_other_files =
      !settings.gcc_wrapper_options.empty() || !variable("COLLECT_AS_OPTIONS").empty();
  note_gcc_options(options, command);
  command.prints_outputs = true;
  command.notes = fmt::format("{}\n", inputs.size());
  for (size_t number = 0; number < inputs.size(); ++number) {
    const std::vector<LtoSymbol>& symbols = inputs[number].file->listed;
    command.words.push_back(LtoCommand::input_path(number));
    command.notes += fmt::format("{} {}\n", LtoCommand::input_path(number), symbols.size());
    for (size_t at = 0; at < symbols.size(); ++at)
      command.notes += fmt::format("{} {} {} {}\n", symbols[at].slot, symbols[at].table_id,
                                   gcc_resolution(symbols[at], inputs[number].resolutions[at]),
                                   symbols[at].name);
  }
  return command;
}

LtoCommand llvm_command(const Linker& linker, const std::vector<LtoInput>& inputs) {
  const LtoSettings& settings = linker.request.lto;
  const std::string tool = llvm_tool(linker, "llvm-lto2", inputs);
  const char scratch = LtoCommand::scratch_mark;
  LtoCommand command{{tool},
                     {tool, "run", fmt::format("-O{}", settings.llvm_level),
                      fmt::format("-cg-opt-level={}", settings.llvm_level), "-o",
                      fmt::format("{}/out", scratch), fmt::format("@{}/notes", scratch)}};
  // As LLVM's own plugin does. It refuses an option that is given twice.
  std::map<std::string, std::string> options{{"relocation-model", "-relocation-model=pic"},
                                             {"function-sections", "-function-sections"},
                                             {"data-sections", "-data-sections"}};
  for (const std::string& option : settings.llvm_options) {
    const size_t start = option.find_first_not_of('-');
    options[option.substr(std::min(start, option.size()), option.find('=') - start)] = option;
  }
  for (const auto& [name, option] : options) {
    command.words.push_back(option);
    command.uses_other_files |= name != "mcpu" && name != "relocation-model" &&
                                name != "debugger-tune" && !name.ends_with("-sections") &&
                                name != "emulated-tls" && name != "use-new-pm";
  }
  if (!settings.llvm_jobs.empty())
    command.unkeyed_words = {"-thinlto-threads=" + settings.llvm_jobs};
  for (size_t number = 0; number < inputs.size(); ++number) {
    command.notes += LtoCommand::input_path(number) + "\n";
    for (size_t at = 0; at < inputs[number].resolutions.size(); ++at) {
      const LtoResolution& resolution = inputs[number].resolutions[at];
      command.notes += fmt::format("-r={},", LtoCommand::input_path(number));
      command.notes += response_word(inputs[number].file->listed[at].name);
      command.notes +=
          fmt::format(",{}{}{}{}\n", resolution.prevails ? "p" : "", resolution.is_final ? "l" : "",
                      resolution.used_outside ? "x" : "", resolution.redefined ? "r" : "");
    }
  }
  return command;
}

LtoCommand clang_command(const Linker& linker, const std::vector<LtoInput>& inputs) {
  const std::string tool = llvm_tool(linker, "clang", inputs);
  return {{tool},
          {tool, "-c", fmt::format("-O{}", linker.request.lto.llvm_level), "-fPIC", "-w", "-x",
           "ir", LtoCommand::input_path(0), "-o", fmt::format("{}/out", LtoCommand::scratch_mark)}};
}

}  // namespace omos::linker
