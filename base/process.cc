// Runs another program through posix_spawn.
#include "base/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/files.h"

namespace omos {

std::vector<char*> exec_array(const std::vector<std::string>& strings) {
  std::vector<char*> array;
  array.reserve(strings.size() + 1);
  for (const std::string& text : strings) array.push_back(const_cast<char*>(text.c_str()));
  array.push_back(nullptr);
  return array;
}

int exit_status_of(int wait_status) {
  return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

Finished run_process(const std::vector<std::string>& command) {
  const Fd output(::memfd_create("output", MFD_CLOEXEC));
  if (!output) fail_errno("cannot run {}", command.at(0));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  pid_t child = 0;
  const int error = ::posix_spawnp(&child, command.at(0).c_str(), &actions, nullptr,
                                   exec_array(command).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw_system_error(error, "cannot run " + command[0]);
  int status = 0;
  while (::waitpid(child, &status, 0) < 0)
    if (errno != EINTR) fail_errno("cannot wait for {}", command[0]);
  std::string text(::lseek(output.get(), 0, SEEK_END), '\0');
  if (::pread(output.get(), text.data(), text.size(), 0) < 0) fail_errno("{}", command[0]);
  return {exit_status_of(status), text};
}

}  // namespace omos
