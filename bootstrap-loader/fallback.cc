// Builds the program's vectors in the place of the loader's own.
#include "bootstrap-loader/fallback.h"

#include "bootstrap-loader/arena.h"

namespace omos::bare {

void exec_original(const Process& process, const LoaderArguments& invocation,
                   const Original& original, const char* variable, const char* last_variable) {
  const char** const arguments = process.arguments + invocation.first_argument - 1;
  *arguments = invocation.name ? invocation.name : original.name;
  // The environment grows into the auxiliary vector, which is needed no more.
  const char** const end = process.end_of_environment();
  end[0] = variable;
  end[1] = last_variable;
  end[2] = nullptr;
  const long error = sys(SYS_execve, original.executable, arguments, process.environment);
  fail(error == -ENOENT ? not_found : unbuildable, {original.executable, ": ", error_text(error)});
}

}  // namespace omos::bare
