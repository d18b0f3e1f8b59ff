// Compares an `exec`'s environment and target with what the job needs.
#include "bootstrap-loader/freestanding/job_exec.h"

#include <sys/uio.h>
#include <unistd.h>

#include "bootstrap-loader/freestanding/executable.h"
#include "proto/job.h"

namespace omos::bare {
namespace {

// The new vector lies on the caller's stack, which may be a small one.
constexpr size_t max_variables = 4096;
constexpr char blueprints[] = "the job's blueprints";

enum class Target { fails, reached, unreached };

// Follows `#!` lines to the program that the kernel would load. Not inlined, so that its buffers
// and the new environment are not on the stack together.
[[gnu::noinline]] Target judge_target(const char* loader, long folder, const char* path) {
  FileHead head;
  for (int depth = 0; depth <= max_script_depth; ++depth) {
    const struct stat status = status_of(path, 0, folder);
    if (!S_ISREG(status.st_mode) || sys(SYS_faccessat, folder, path, X_OK) != 0) break;
    const File file(path, O_RDONLY, folder);
    head.read(file);
    if (head.parse_script_line()) {
      folder = AT_FDCWD;
      path = head.interpreter;
      continue;
    }
    const ProgramKind kind = kind_of_program(file, head);
    if (kind == ProgramKind::unloadable) break;
    // Under ld.so as a command, the module speaks for itself.
    const bool is_reached = kind == ProgramKind::ordinary || is_launcher(file) ||
                            same_file(status, status_of(loader)) ||
                            same_file(status, status_of(glibc_interpreter));
    return is_reached ? Target::reached : Target::unreached;
  }
  return Target::fails;
}

// Makes the call without the job's variables, or with this process's copy of them.
[[gnu::noinline]] long exec_with(const launch::JobCopy* job, const ExecCall& call, size_t count) {
  if (count > max_variables) return -E2BIG;
  auto* const environment = static_cast<const char**>(__builtin_alloca((count + 3) * 8));
  const char** end = environment;
  for (size_t index = 0; index < count; ++index) {
    const char* entry = call.environment[index];
    if (!job::is_own_audit_entry(entry) && value_in(entry, job::settings_variable).empty())
      *end++ = entry;
  }
  if (job) {
    *end++ = job->audit_entry;
    *end++ = job->settings_entry;
  }
  *end = nullptr;
  if (call.folder == AT_FDCWD && call.flags == 0)
    return sys(SYS_execve, call.path, call.arguments, environment);
  return sys(SYS_execveat, call.folder, call.path, call.arguments, environment, call.flags);
}

}  // namespace

void report_unreached(const char* program, const char* what) {
  iovec parts[5];
  size_t count = 0;
  const auto add = [&](const char* text) {
    parts[count++] = {const_cast<char*>(text), std::strlen(text)};
  };
  add("omos: ");
  add(program);
  add(" runs without ");
  add(what);
  add("\n");
  sys(SYS_writev, STDERR_FILENO, parts, count);
}

void report_if_unreached(const char* loader, const ExecCall& call, bool has_module) {
  char link[40];
  const char* path = call.path;
  if (*path == 0 && (call.flags & AT_EMPTY_PATH) != 0) {
    append(append(link, "/proc/self/fd/"), Digits(call.folder));
    path = link;
  }
  const Target target = judge_target(loader, call.folder, path);
  // With unequal ids the program starts in secure mode, where ld.so ignores the module.
  const bool is_secure = sys(SYS_getuid) != sys(SYS_geteuid) || sys(SYS_getgid) != sys(SYS_getegid);
  if (target == Target::unreached || (target == Target::reached && (is_secure || !has_module)))
    report_unreached(path, blueprints);
}

void exec_in_job(const launch::JobCopy& job, const ExecCall& call) {
  size_t count = 0;
  bool names_module = false;
  bool has_changed_job = false;  // this one, or one that was started inside it
  for (; call.environment && call.environment[count]; ++count) {
    const char* entry = call.environment[count];
    names_module |= job::is_own_audit_entry(entry);
    has_changed_job |= value_in(entry, job::settings_variable).starts_with(job::mode_changed);
  }
  if (!names_module && !job.changes_behaviour) return;

  // `exec` frees descriptors, so the lack of one now says nothing.
  const long opened = File(job.module).number();
  // `access` does without the capabilities that `exec` will drop.
  const bool has_module =
      (opened >= 0 || opened == -EMFILE) && sys(SYS_access, job.module, R_OK) == 0;
  if (job.changes_behaviour) report_if_unreached(job.loader, call, has_module);
  if (!has_module) {
    if (names_module) exec_with(nullptr, call, count);
  } else if (job.changes_behaviour && !(names_module && has_changed_job)) {
    if (exec_with(&job, call, count) == -E2BIG) report_unreached(call.path, blueprints);
  }
}

}  // namespace omos::bare
