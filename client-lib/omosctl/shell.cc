// Each shell's quoting, and the command env.
#include "client-lib/omosctl/shell.h"

#include <map>

#include "base/error.h"
#include "base/escapes.h"
#include "base/variables.h"
#include "client-lib/jobs/variables.h"
#include "client-lib/omosctl/run.h"

namespace omos {
namespace {

Shell shell_of(const CommandCall& call) {
  static const std::map<std::string, Shell> shells{
      {"sh", Shell::sh},  {"bash", Shell::sh},   {"dash", Shell::sh}, {"ksh", Shell::sh},
      {"zsh", Shell::sh}, {"fish", Shell::fish}, {"csh", Shell::csh}, {"tcsh", Shell::csh}};
  const auto found = shells.find(call.has("--shell") ? call.value("--shell") : "sh");
  if (found == shells.end())
    throw Error(Status::failed, fmt::format("env: --shell takes sh, fish or csh, not '{}'",
                                            printable(call.value("--shell"))));
  return found->second;
}

// csh joins the lines, hence the semicolons.
std::string statement(const VariableChange& change, Shell shell) {
  if (!change.value) {
    // fish would report a variable that is not set by its status.
    if (shell == Shell::fish) return fmt::format("set -gx {0} ''; set -e {0};", change.name);
    return fmt::format("{} {};", shell == Shell::sh ? "unset" : "unsetenv", change.name);
  }
  const std::string value = shell_quoted(*change.value, shell);
  if (shell == Shell::sh) return fmt::format("export {}={};", change.name, value);
  return fmt::format("{} {} {};", shell == Shell::fish ? "set -gx" : "setenv", change.name, value);
}

}  // namespace

std::string shell_quoted(std::string_view text, Shell shell) {
  std::string result = "'";
  for (const char letter : text) {
    if (shell == Shell::csh && letter == '\n')
      throw Error(Status::failed, "csh cannot take a path with a newline: " + printable(text));
    const bool needs_backslash = letter == '\'' || (shell == Shell::fish && letter == '\\') ||
                                 (shell == Shell::csh && letter == '!');
    result += needs_backslash ? fmt::format("'\\{}'", letter) : std::string(1, letter);
  }
  return result + "'";
}

int env_command(const CommandCall& call) {
  if (call.has("--off") && call.has("--except"))
    throw Error(Status::failed, "env: --off ends the job, so --except has no use with it");
  const Shell shell = shell_of(call);
  Job job;
  job.prefix = installation_folder();
  job.exceptions = exceptions_of(call);
  const VariableChanges changes = call.has("--off") ? variables_without_job() : job_variables(job);
  std::string text;  // all or nothing, since a shell evaluates it even after a failure
  for (const VariableChange& change : changes) text += statement(change, shell) + '\n';
  fmt::print("{}", text);
  return 0;
}

}  // namespace omos
