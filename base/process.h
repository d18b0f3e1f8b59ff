// Runs another program to its end, without a shell.
#pragma once

#include <string>
#include <vector>

namespace omos {

struct Finished {
  int status = 0;      // the exit status, or 128 + the signal
  std::string output;  // standard output and error, interleaved
};

// What Finished::status holds for this result of waitpid.
int exit_status_of(int wait_status);

// Finds command[0] on PATH. Standard input is /dev/null.
Finished run_process(const std::vector<std::string>& command);
// A null-terminated array for exec, valid while `strings` is.
std::vector<char*> exec_array(const std::vector<std::string>& strings);

}  // namespace omos
