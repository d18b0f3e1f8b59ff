// Decides whether an `exec` in a job goes through the loader, and builds that command.
#include "bootstrap-loader/freestanding/job_exec.h"

#include <unistd.h>

#include <climits>

#include "bootstrap-loader/freestanding/executable.h"
#include "proto/job.h"

namespace omos::bare {
namespace {

// The new vector lies on the caller's stack, which may be a small one.
constexpr size_t max_arguments = 4096;
constexpr int at_execve_check = 0x10000;  // Linux 6.14: only says whether execve may go ahead

bool may_execute(const char* path) {
  const char* const arguments[] = {"", nullptr};
  const long result = sys(SYS_execveat, AT_FDCWD, path, arguments, arguments + 1, at_execve_check);
  if (result != -EINVAL) return result == 0;
  return S_ISREG(status_of(path).st_mode) && sys(SYS_access, path, X_OK) == 0;
}

// Follows a path through its interpreters to the program that the kernel would load.
struct ExecTarget {
  enum class Kind { none, other, program, launcher, loader };

  Kind follow(const char* path, const char* loader) {
    for (program = path; depth <= max_script_depth; program = heads[depth++].interpreter) {
      if (!may_execute(program)) return Kind::none;
      if (is_of_this_process(program)) break;
      const File file(program);
      heads[depth].read(file);
      if (heads[depth].parse_script_line()) continue;
      if (is_ordinary_program(file, heads[depth])) return Kind::program;
      if (is_launcher(file)) return Kind::launcher;
      // Only its AT_EXECFN could tell the loader that the first line has an argument.
      const bool names_blueprint = depth > 0 && heads[depth - 1].argument;
      if (!names_blueprint && same_file(status_of(file.number()), status_of(loader)))
        return Kind::loader;
      // A shell runs plain text itself. An unreadable file may be anything.
      if (file && !Text(heads[depth].bytes, SELFMAG).starts_with(ELFMAG)) return Kind::none;
      break;
    }
    return Kind::other;
  }

  const char* program = nullptr;
  int depth = 0;  // the number of scripts on the way
  FileHead heads[max_script_depth + 1];
};

// Returns 0 where the kernel would treat the vector specially, or it is too long.
size_t count_arguments(const char* const* arguments) {
  size_t count = 0;
  if (arguments)
    while (arguments[count]) ++count;
  return count <= max_arguments ? count : 0;
}

void warn_if_unchanged(const char* settings, const char* path) {
  if (job::field(settings, job::Field::mode) != job::mode_changed) return;
  for (const char* text : {"omos: ", path, " runs without the job's blueprints\n"})
    sys(SYS_write, STDERR_FILENO, text, std::strlen(text));
}

// Apart from its caller, so that only this rare case pays for the buffer.
[[gnu::noinline]] void exec_by_real_path(const char* settings, const File& file,
                                         const char* const* arguments,
                                         const char* const* environment) {
  char link[40];
  append(append(link, "/proc/self/fd/"), Digits(file.number()));
  char path[PATH_MAX] = {};
  sys(SYS_readlink, link, path, sizeof path - 1);
  FileHead head;
  head.read(file);
  // A script's interpreter would be given /dev/fd/N, so scripts are left alone.
  if (!head.parse_script_line() && same_file(status_of(path), status_of(file.number())))
    exec_in_job(settings, path, arguments, environment);
  else
    warn_if_unchanged(settings, path);
}

}  // namespace

void exec_in_job(const char* settings, const char* path, const char* const* arguments,
                 const char* const* environment) {
  const char* const loader = job::field(settings, job::Field::loader).data();
  ExecTarget target;
  const ExecTarget::Kind kind = target.follow(path, loader);
  if (kind == ExecTarget::Kind::none) return;
  const size_t count = count_arguments(arguments);
  // With unequal ids the program starts in secure mode.
  if (kind == ExecTarget::Kind::other || count == 0 || sys(SYS_getuid) != sys(SYS_geteuid) ||
      sys(SYS_getgid) != sys(SYS_getegid))
    return warn_if_unchanged(settings, path);

  constexpr size_t max_added = 9 + 2 * max_script_depth;
  auto* const command = static_cast<const char**>(__builtin_alloca((count + max_added) * 8));
  const char** next = command;
  *next++ = loader;
  *next++ = "--job";
  *next++ = settings;
  char script_index[21] = "0";
  char descriptor_number[21];
  long descriptor = -1;
  if (kind == ExecTarget::Kind::program) {
    descriptor = sys(SYS_open, target.program, O_PATH);
    if (descriptor < 0) return warn_if_unchanged(settings, path);
    append(descriptor_number, Digits(descriptor));
    *next++ = "--exec";
    *next++ = script_index;
    *next++ = descriptor_number;
    *next++ = target.program;
  } else if (kind == ExecTarget::Kind::launcher) {
    *next++ = "--launched-as";
    *next++ = target.depth == 0 ? arguments[0] : target.program;
    *next++ = "--";
  } else if (target.depth == 0) {
    path = nullptr;  // the arguments are the loader's already
  } else {
    *next++ = "--";
    --target.depth;  // the loader is the innermost interpreter
  }
  const char** const first = next;
  for (int level = target.depth - 1; level >= 0; --level) {
    *next++ = target.heads[level].interpreter;
    if (target.heads[level].argument) *next++ = target.heads[level].argument;
  }
  append(script_index, Digits(next - first));
  if (path) *next++ = kind == ExecTarget::Kind::program && target.depth == 0 ? arguments[0] : path;
  std::memcpy(static_cast<void*>(next), static_cast<const void*>(arguments + 1), count * 8);
  sys(SYS_execve, loader, command, environment);
  if (descriptor >= 0) sys(SYS_close, descriptor);
  warn_if_unchanged(settings, target.program);
}

void exec_in_job_at(const char* settings, int folder, const char* path,
                    const char* const* arguments, const char* const* environment, int flags) {
  if (!path || (flags & ~AT_EMPTY_PATH) != 0) return;
  if (*path == '/' || (*path != 0 && folder == AT_FDCWD))
    return exec_in_job(settings, path, arguments, environment);
  char link[40];
  if (*path == 0 && flags != 0 && folder >= 0) {
    append(append(link, "/proc/self/fd/"), Digits(folder));
    path = link;
  }
  if (!S_ISREG(status_of(path, 0, folder).st_mode)) return;
  if (const File file(path, O_RDONLY, folder); file)
    exec_by_real_path(settings, file, arguments, environment);
}

}  // namespace omos::bare
