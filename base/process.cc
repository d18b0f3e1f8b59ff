// Runs another program through posix_spawn.
#include "base/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include "base/files.h"
#include "base/running_process.h"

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

pid_t spawn(const std::vector<std::string>& command, const SpawnOptions& options) {
  const std::string& program = options.program.empty() ? command.at(0) : options.program;
  const std::vector<char*> arguments = exec_array(command);
  const std::vector<char*> variables =
      options.environment ? exec_array(*options.environment) : std::vector<char*>();

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  int error = 0;
  const auto check = [&](int result) { error = error != 0 ? error : result; };
  int highest = STDERR_FILENO;
  for (const auto [number, source] : options.descriptors) {
    check(source == null_device
              ? ::posix_spawn_file_actions_addopen(&actions, number, "/dev/null", O_RDWR, 0)
              : ::posix_spawn_file_actions_adddup2(&actions, source, number));
    highest = std::max(highest, number);
  }
  if (options.closes_other_descriptors)
    check(::posix_spawn_file_actions_addclosefrom_np(&actions, highest + 1));
  if (!options.working_folder.empty())
    check(::posix_spawn_file_actions_addchdir_np(&actions, options.working_folder.c_str()));

  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  if (options.new_session) {
    sigset_t all;
    ::sigfillset(&all);
    ::posix_spawnattr_setsigdefault(&attributes, &all);
    ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);
  }

  pid_t child = 0;
  if (error == 0)
    error = ::posix_spawnp(&child, program.c_str(), &actions, &attributes, arguments.data(),
                           options.environment ? variables.data() : environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw_system_error(error, "cannot run " + program);
  return child;
}

int wait_for_exit(pid_t child) {
  int status = 0;
  while (::waitpid(child, &status, 0) < 0)
    if (errno != EINTR) fail_errno("cannot wait for process {}", child);
  return exit_status_of(status);
}

CapturedOutput::CapturedOutput() : file_(::memfd_create("output", MFD_CLOEXEC)) {
  if (!file_) fail_errno("cannot hold a program's output");
}

std::string CapturedOutput::text() const {
  std::string text(::lseek(file_.get(), 0, SEEK_END), '\0');
  if (::pread(file_.get(), text.data(), text.size(), 0) < 0)
    fail_errno("cannot read a program's output");
  return text;
}

RunningProcess::RunningProcess(const std::vector<std::string>& command, SpawnOptions options) {
  // Input comes last, since the output's file is number 0 if this process has no standard input.
  options.descriptors.insert(options.descriptors.begin(), {{STDOUT_FILENO, output_.descriptor()},
                                                           {STDERR_FILENO, output_.descriptor()},
                                                           {STDIN_FILENO, null_device}});
  child_ = spawn(command, options);
}

RunningProcess::~RunningProcess() {
  if (finished_) return;
  TEMP_FAILURE_RETRY(::waitpid(child_, nullptr, 0));
}

const Finished& RunningProcess::finish() {
  if (!finished_) finished_ = Finished{wait_for_exit(child_), output_.text()};
  return *finished_;
}

void RunningProcess::kill() const {
  if (finished_) return;
  ::kill(child_, SIGSTOP);  // so that it neither starts nor reaps a child meanwhile
  std::ifstream children(fmt::format("/proc/{0}/task/{0}/children", child_));
  for (pid_t pid = 0; children >> pid;) ::kill(pid, SIGKILL);
  ::kill(child_, SIGKILL);
}

std::optional<size_t> RunningProcess::await_any(const std::vector<const RunningProcess*>& processes,
                                                std::chrono::milliseconds patience) {
  std::vector<Fd> handles;
  std::vector<pollfd> watched;
  for (const RunningProcess* process : processes) {
    if (process->finished_) return watched.size();
    handles.emplace_back(static_cast<int>(::syscall(SYS_pidfd_open, process->child_, 0)));
    if (!handles.back()) return watched.size();
    watched.push_back({.fd = handles.back().get(), .events = POLLIN});
  }
  if (::poll(watched.data(), watched.size(), static_cast<int>(patience.count())) < 0 &&
      errno != EINTR)
    fail_errno("cannot wait for a process");
  for (size_t index = 0; index < watched.size(); ++index)
    if (watched[index].revents != 0) return index;
  return std::nullopt;
}

Finished run_process(const std::vector<std::string>& command, SpawnOptions options) {
  return RunningProcess(command, std::move(options)).finish();
}

}  // namespace omos
