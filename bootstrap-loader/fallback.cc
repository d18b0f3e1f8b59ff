// Runs the original program, in a job with the shim preloaded.
#include "bootstrap-loader/fallback.h"

#include <unistd.h>

#include "bootstrap-loader/arena.h"
#include "bootstrap-loader/freestanding/executable.h"
#include "proto/job.h"

namespace omos::bare {
namespace {

// A program that would not load the shim would keep its variables, or complain of them.
bool takes_shim(const Process& process, const char* executable, const char* shim) {
  if (Text(shim).find_first_of(" :") != Text::npos || sys(SYS_access, shim, R_OK) != 0 ||
      process.variable("LD_PRELOAD").find("asan") != Text::npos)
    return false;
  const File file(executable);
  FileHead head;
  head.read(file);
  return is_ordinary_program(file, head) && !needs_sanitizer_first(file, head);
}

// Fills `vector` from its third entry on with the environment, and returns its new start. New
// variables go in front, where the shim can step over them without moving the auxiliary vector.
const char** add_shim(const Process& process, const char** vector, const char* settings,
                      const char* shim) {
  const char** start = vector + 2;
  const char** preload = nullptr;  // ld.so obeys the last one
  for (size_t index = 0; (start[index] = process.environment[index]) != nullptr; ++index)
    if (Text(start[index]).starts_with(job::preload_prefix)) preload = &start[index];
  if (preload)
    *preload = join({job::preload_prefix, shim, ":", *preload + std::strlen(job::preload_prefix)});
  else
    *--start = join({job::preload_prefix, shim});
  *--start = join({job::variable_prefix, settings});
  return start;
}

}  // namespace

void fall_back(const Process& process, const LoaderArguments& invocation, const Original& original,
               bool follows_job) {
  const char* path = original.executable;
  const char** arguments = process.arguments + invocation.first_argument - 1;
  *arguments = invocation.name ? invocation.name : original.name;
  const char** const program_arguments = arguments;
  const auto exec_descriptor = [&] {
    return sys(SYS_execveat, invocation.descriptor, "", program_arguments, process.environment,
               AT_EMPTY_PATH);
  };
  if (invocation.descriptor >= 0) {
    sys(SYS_fcntl, invocation.descriptor, F_SETFD, FD_CLOEXEC);
    if (!same_file(status_of(invocation.descriptor), status_of(path))) exec_descriptor();
  }
  if (invocation.is_exec) {
    // The kernel finds a script's interpreter again, and names the process after the script.
    path = invocation.executed_path;
    arguments += invocation.script_index;
  }
  if (invocation.job && follows_job) {
    const char* shim = join({job::field(invocation.job, job::Field::shim)});
    if (takes_shim(process, original.executable, shim)) {
      const size_t count = reinterpret_cast<const char**>(process.auxiliary) - process.environment;
      auto* const vector = static_cast<const char**>(__builtin_alloca((count + 2) * 8));
      sys(SYS_execve, path, arguments, add_shim(process, vector, invocation.job, shim));
    }
  }
  const long error = sys(SYS_execve, path, arguments, process.environment);
  if (invocation.descriptor >= 0) exec_descriptor();
  fail(error == -ENOENT ? not_found : unbuildable, {path, ": ", error_text(error)});
}

}  // namespace omos::bare
