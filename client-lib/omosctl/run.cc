// The commands run and profile, and what a command line means to the loader.
#include "client-lib/omosctl/run.h"

#include <set>

#include "base/files.h"
#include "bootstrap-loader/freestanding/executable.h"
#include "client-lib/jobs/jobs.h"
#include "client-lib/omosctl/images.h"
#include "client-lib/omosctl/output.h"
#include "client-lib/omosctl/programs.h"
#include "client-lib/omosctl/with.h"
#include "client-lib/omosctl/wrapper.h"
#include "server/daemon/config/path_pattern.h"

namespace omos {
namespace {

// Whether execve could take the file: it is ELF or a script, or it cannot be read and so may be
// either.
bool may_be_executable_format(const std::string& path) {
  return is_elf(path) || has_script_line(path) || ::access(path.c_str(), R_OK) != 0;
}

// The kernel does not search PATH: a relative name is in the working folder.
std::string find_interpreter(const std::string& script, const std::string& name) {
  if (!exists(name))
    fail_errno(
        "{}: {}", printable(script),
        name.ends_with('\r')
            ? "its #! line ends in CR LF; save it with LF. Its interpreter " + printable(name)
            : "its interpreter " + printable(name));
  std::string path = find_program(absolute_path(name));
  if (::access(path.c_str(), X_OK) != 0) fail_not_executable(path);
  if (!may_be_executable_format(path))
    fail("{}: its interpreter {} is neither a program nor a script; give that a #! line",
         printable(script), printable(name));
  return path;
}

// Replaces a script by its interpreter, as execve does. Returns NAME if the last #! line was
// `/usr/bin/env NAME`.
std::optional<std::string> follow_scripts(LoaderCall& launch) {
  const std::string first = launch.program;
  std::optional<std::string> sought;
  for (int depth = 0; has_script_line(launch.program); ++depth) {
    if (depth == bare::max_script_depth)
      fail(
          "{}: more than {} levels of scripts, which the kernel refuses; name a program in a #! "
          "line sooner",
          printable(first), bare::max_script_depth);
    const auto interpreter = interpreter_of(launch.program);
    if (!interpreter) break;
    if (::access(launch.program.c_str(), X_OK) != 0) fail_not_executable(launch.program);
    if (depth == 0 && launch.command[0].find('/') == std::string::npos) launch.command[0] = first;
    launch.command.insert(launch.command.begin(), interpreter->begin(), interpreter->end());
    launch.program = find_interpreter(launch.program, interpreter->front());
    sought = name_behind_env(*interpreter);
  }
  return sought;
}

// Also does the work of `#!/usr/bin/env NAME`, so that NAME gets the image. Where there is no such
// program, env stays, to fail or to call a shell in its own way.
LoaderCall launch_through_scripts(const std::vector<std::string>& command) {
  LoaderCall launch{find_program(command[0]), "", command};
  std::set<std::string> seen;
  while (const std::optional<std::string> name = follow_scripts(launch)) {
    const std::vector<std::string> found =
        name->find('/') == std::string::npos ? programs_on_path(*name) : std::vector{*name};
    if (found.empty() || ::access(found[0].c_str(), X_OK) != 0 ||
        !may_be_executable_format(found[0]))
      break;
    if (!seen.insert(found[0]).second)
      fail("{} is its own interpreter; correct its #! line", printable(found[0]));
    launch.program = absolute_path(found[0]);
    launch.command.erase(launch.command.begin());
  }
  return launch;
}

// Builds the image first, since the loader prints no warnings, and the user should hear of a
// pattern that matches nothing.
void print_warnings(const std::string& file) {
  try {
    request_build(file, Tier::any);
  } catch (const Error&) {
    return;  // the loader meets the same failure, and knows whether to fall back
  }
}

}  // namespace

// A blueprint or a launcher names its program itself, unless a link of another name leads to it.
std::vector<std::string> LoaderCall::naming_options() const {
  if (is_elf(program) && !read_wrapper(program)) return {"--argv0", command[0]};
  return {"--called", program};
}

std::vector<std::string> LoaderCall::loader_command() const {
  std::vector<std::string> words = naming_options();
  words.insert(words.begin(), loader_path());
  words.push_back(file);
  words.insert(words.end(), command.begin() + 1, command.end());
  return words;
}

LoaderCall launch_of(const CommandCall& call) {
  LoaderCall launch = launch_through_scripts(call.operands);
  try {
    launch.file = file_with(launch.program, call.blueprints());
  } catch (const Error&) {
    if (call.has("--with") || is_switched_on("OMOS_STRICT")) throw;
    launch.file = launch.program;  // --fastest is no reason not to run
  }
  return launch;
}

std::vector<std::string> exceptions_of(const CommandCall& call) {
  std::vector<std::string> patterns = call.values("--except");
  for (const std::string& pattern : patterns) check_path_pattern(pattern);
  return patterns;
}

int run_command(const CommandCall& call) {
  if (call.has("--with") && !call.has("--private") && !is_switched_on("OMOS_DISABLE"))
    print_warnings(launch_of(call).file);
  const bool follows = call.has("--follow");
  if (follows && call.blueprints().empty())
    throw Error(Status::failed, "--follow needs a blueprint: add --with or --fastest");
  const bool children = follows || call.has("--children");
  if (!children && call.has("--except"))
    throw Error(Status::failed, "--except is for a job: add --children or --follow");
  if (!children && !call.has("--private"))
    replace_process(loader_path(), launch_of(call).loader_command());
  Job job{installation_folder(), find_program(call.operands[0]), "", call.operands, children,
          call.has("--private")};
  job.exceptions = exceptions_of(call);
  if (follows) {
    job.followed = call_of_all(call.blueprints());
    job.changes_behaviour = call.has("--with");
  }
  if (!follows && (!children || !call.blueprints().empty())) {
    const LoaderCall launch = launch_of(call);
    job.program = launch.program;
    if (launch.file != launch.program || !is_elf(launch.file)) job.blueprint = launch.file;
    job.command = launch.command;
    job.naming_options = launch.naming_options();
  } else if (!is_elf(job.program) && !interpreter_of(job.program)) {
    job.blueprint = job.program;
  }
  return run_job(job);
}

int profile_command(const CommandCall& call) {
  return profile_job({installation_folder(), find_program(call.operands[0]), "", call.operands},
                     call.json());
}

}  // namespace omos
