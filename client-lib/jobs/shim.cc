// libomos-job.so, preloaded into a program that fell back, so that its children stay in the job.
//
// Interposing on execve would miss libc's own calls from execvp, posix_spawn and system, so the
// shim replaces the start of that function instead.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

#include "bootstrap-loader/freestanding/job_exec.h"
#include "bootstrap-loader/freestanding/system.h"
#include "proto/job.h"

namespace {

using namespace omos;
using bare::Text;
using Vector = char* const*;

char settings[job::max_settings_size];  // a copy, since programs write over their environment

template <typename Function>
Function* next_definition(Function*& known, const char* name) {
  if (!known) known = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
  return known;
}
int (*next_fexecve)(int, Vector, Vector);
long (*next_ptrace)(int, pid_t, void*, void*);

bool may_hand_on(const char* path) {
  return settings[0] != 0 && reinterpret_cast<intptr_t>(path) >= 4096;
}

int job_execve(const char* path, Vector arguments, Vector environment) {
  if (may_hand_on(path)) bare::exec_in_job(settings, path, arguments, environment);
  return static_cast<int>(syscall(SYS_execve, path, arguments, environment));
}

// Swaps in a changed copy of the page, so that none is ever both writable and executable.
void divert_execve() {
  using bare::page_size;
  void* const function = dlvsym(RTLD_NEXT, "execve", bare::first_glibc_version);
  char* const site = function ? bare::patch_site_in_execve(static_cast<char*>(function)) : nullptr;
  if (!site) return;

  const bare::AbsoluteJump jump(reinterpret_cast<uintptr_t>(&job_execve));
  const size_t offset = reinterpret_cast<uintptr_t>(site) % page_size;
  const size_t size = offset + sizeof jump > page_size ? 2 * page_size : page_size;
  void* copy = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return;
  std::memcpy(copy, site - offset, size);
  std::memcpy(static_cast<char*>(copy) + offset, &jump, sizeof jump);
  if (mprotect(copy, size, PROT_READ | PROT_EXEC) != 0 ||
      mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, site - offset) == MAP_FAILED)
    munmap(copy, size);
}

char** find_last(Text prefix) {
  char** found = nullptr;
  for (char** entry = environ; entry && *entry; ++entry)
    if (Text(*entry).starts_with(prefix)) found = entry;
  return found;
}

// Some runtimes find the auxiliary vector by the end of the initial environment, so that end stays.
// The start of one that setenv has allocated must stay instead.
void remove_variable(char** entry, bool is_initial) {
  if (is_initial) {
    for (; entry != environ; --entry) entry[0] = entry[-1];
    ++environ;
  } else {
    for (; *entry; ++entry) entry[0] = entry[1];
  }
}

void leave_preload_list(bool is_initial) {
  char** const entry = find_last(job::preload_prefix);
  if (!entry) return;
  const Text prefix = job::preload_prefix;
  const Text shim = job::field(settings, job::Field::shim);
  Text list = bare::from(*entry, prefix.size());
  const bool is_alone = list == shim;
  if (bare::take_piece(list, ':') != shim) return;
  if (is_alone) return remove_variable(entry, is_initial);
  *entry += shim.size() + 1;
  std::memcpy(*entry, prefix.data(), prefix.size());
}

[[gnu::constructor]] void join_job(int, char**, char** initial_environment) {
  const int saved_errno = errno;
  const bool is_initial = environ == initial_environment;
  char** const entry = find_last(job::variable_prefix);
  if (!entry) return;
  const Text value = bare::from(*entry, std::strlen(job::variable_prefix));
  if (value.size() >= sizeof settings) return;
  bare::append(settings, value);
  remove_variable(entry, is_initial);
  leave_preload_list(is_initial);
  // A runtime that finds the environment after argv, as Go's does, ignores a repeated entry.
  static char nothing[1];
  for (char** stale = initial_environment; is_initial && stale != environ; ++stale)
    *stale = *environ ? *environ : nothing;
  divert_execve();
  // Now, since dlsym is not safe after vfork.
  next_definition(next_fexecve, "fexecve");
  next_definition(next_ptrace, "ptrace");
  errno = saved_errno;
}

}  // namespace

// libc does not call these itself, so interposing is enough.
#pragma GCC visibility push(default)

int job_fexecve(int file, Vector arguments, Vector environment) asm("fexecve");
int job_fexecve(int file, Vector arguments, Vector environment) {
  if (settings[0] != 0 && environment)
    bare::exec_in_job_at(settings, file, "", arguments, environment, AT_EMPTY_PATH);
  return next_definition(next_fexecve, "fexecve")(file, arguments, environment);
}

int job_execveat(int folder, const char* path, Vector arguments, Vector environment,
                 int flags) asm("execveat");
int job_execveat(int folder, const char* path, Vector arguments, Vector environment, int flags) {
  if (may_hand_on(path))
    bare::exec_in_job_at(settings, folder, path, arguments, environment, flags);
  return static_cast<int>(syscall(SYS_execveat, folder, path, arguments, environment, flags));
}

// A debugger must get the program that it asked for, and not the loader.
long job_ptrace(int request, pid_t process, void* address, void* data) asm("ptrace");
long job_ptrace(int request, pid_t process, void* address, void* data) {
  settings[0] = 0;
  return next_definition(next_ptrace, "ptrace")(request, process, address, data);
}

#pragma GCC visibility pop
