// Starts other programs, without a shell. Each function throws an Error if the program cannot run.
//
//   run_process({"cc", "-c", "a.c"}, {.working_folder = folder})     waits, and keeps the output
//   wait_for_exit(spawn(command, {.descriptors = {{1, file.get()}, {2, null_device}}}))
//   spawn({"omosd", "--worker"}, {.program = "/proc/self/exe", .descriptors = {{3, channel}},
//                                 .closes_other_descriptors = true, .new_session = true})
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"

namespace omos {

constexpr int null_device = -1;  // as a Redirection's source: /dev/null

struct Redirection {
  int number;  // in the child
  int source;  // a descriptor of this process, or null_device
};

// What is not mentioned here is inherited.
struct SpawnOptions {
  std::string program;  // the file to run, if not command[0]; without a slash it is sought on PATH
  std::optional<std::vector<std::string>> environment;  // all of it, as NAME=VALUE
  std::string working_folder;
  std::vector<Redirection> descriptors;   // applied in order
  bool closes_other_descriptors = false;  // those above 2 and above all of `descriptors`
  // The child leads a session and a process group, so kill(-pid) reaches its descendants and a
  // terminal's signals do not. It ignores no signal, whatever this process does.
  bool new_session = false;
};

// Does not wait. The caller must reap the child.
pid_t spawn(const std::vector<std::string>& command, const SpawnOptions& options = {});
// Reaps the child, and returns its exit status, or 128 + the signal that ended it.
int wait_for_exit(pid_t child);
// The same number, for a result of waitpid.
int exit_status_of(int wait_status);

// A file in memory that collects what a child writes.
class CapturedOutput {
 public:
  CapturedOutput();
  int descriptor() const { return file_.get(); }
  std::string text() const;

 private:
  Fd file_;
};

struct Finished {
  int status = 0;      // as from wait_for_exit
  std::string output;  // standard output and error, interleaved
};

// Runs the program to its end. Standard input is /dev/null, unless `options` redirects it.
Finished run_process(const std::vector<std::string>& command, SpawnOptions options = {});

// A null-terminated array for exec, valid while `strings` is.
std::vector<char*> exec_array(const std::vector<std::string>& strings);

}  // namespace omos
