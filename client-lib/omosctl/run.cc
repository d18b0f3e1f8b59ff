// The commands that hand this process over to another program.
#include "client-lib/omosctl/run.h"

#include "base/files.h"
#include "client-lib/jobs/jobs.h"
#include "client-lib/omosctl/images.h"
#include "client-lib/omosctl/programs.h"
#include "client-lib/omosctl/wrapper.h"

namespace omos {
namespace {

constexpr int max_script_depth = 4;  // the kernel's

// The loader prints none, and a pattern that matches nothing must not pass in silence.
void print_warnings(const std::string& file) {
  try {
    build_reply(file);
  } catch (const Error&) {
    return;  // the loader meets the same failure, and knows whether to fall back
  }
}

}  // namespace

std::vector<std::string> Launch::loader_command() const {
  std::vector<std::string> words{loader_path()};
  // A blueprint names its program itself.
  if (is_elf(program)) words.insert(words.end(), {"--argv0", command[0]});
  words.push_back(file);
  words.insert(words.end(), command.begin() + 1, command.end());
  return words;
}

Launch launch_of(const Invocation& call) {
  Launch launch{find_program(call.operands[0]), "", call.operands};
  for (int depth = 0; const auto interpreter = interpreter_of(launch.program); ++depth) {
    if (depth == max_script_depth) fail("{}: too many levels of scripts", call.operands[0]);
    if (launch.command[0].find('/') == std::string::npos) launch.command[0] = launch.program;
    launch.command.insert(launch.command.begin(), interpreter->begin(), interpreter->end());
    launch.program = find_program(launch.command[0]);
  }
  try {
    launch.file = file_with(launch.program, call.blueprints());
  } catch (const Error&) {
    if (call.has("--with") || is_switched_on("OMOS_STRICT")) throw;
    launch.file = launch.program;  // --fastest is no reason not to run
  }
  return launch;
}

int run_command(const Invocation& call) {
  if (call.has("--with") && !call.has("--private") && !is_switched_on("OMOS_DISABLE"))
    print_warnings(launch_of(call).file);
  const bool follows = call.has("--follow");
  if (follows && call.blueprints().empty())
    throw Error(Status::failed, "--follow needs a blueprint: add --with or --fastest");
  const bool children = follows || call.has("--children");
  if (!children && !call.has("--private"))
    replace_process(loader_path(), launch_of(call).loader_command());
  Job job{install_prefix(), find_program(call.operands[0]), "", call.operands,
          children,         call.has("--private")};
  if (follows) {
    job.followed = call_of_all(call.blueprints());
    job.changes_behaviour = call.has("--with");
  }
  if (!follows && (!children || !call.blueprints().empty())) {
    const Launch launch = launch_of(call);
    job.program = launch.program;
    if (launch.file != launch.program || !is_elf(launch.file)) job.blueprint = launch.file;
    job.command = launch.command;
  } else if (!is_elf(job.program) && !interpreter_of(job.program)) {
    job.blueprint = job.program;
  }
  return run_job(job);
}

int profile_command(const Invocation& call) {
  return profile_job({install_prefix(), find_program(call.operands[0]), "", call.operands},
                     call.json());
}

int tool_command(const Invocation& call) {
  const std::string omosd = install_prefix() + "/bin/omosd";
  const bool has_symbol = call.command == "explain";
  std::vector<std::string> command{omosd, "--tool", has_symbol ? "explain-symbol" : call.command};
  for (const auto& [option, values] : call.options) {
    if (option == "--with" || option == "--fastest") continue;
    command.push_back(option == "--output" ? "-o" : option);
    if (!values.empty()) command.push_back(values.back());
  }
  for (size_t i = 0; i < call.operands.size(); ++i) {
    const std::string& operand = call.operands[i];
    // What is no program on PATH is left for the tool to find or to complain of.
    const bool as_typed = call.blueprints().empty() && !operand.starts_with('-') &&
                          (exists(operand) || programs_on_path(operand).empty());
    command.push_back(as_typed || (has_symbol && i == 1) ? operand : file_of(call, operand));
  }
  replace_process(omosd, command);
}

}  // namespace omos
