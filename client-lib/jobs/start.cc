// Starts a job's first process, and waits for it.
#include "client-lib/jobs/start.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "base/error.h"
#include "base/files.h"
#include "base/process.h"
#include "bootstrap-loader/freestanding/job_exec.h"

namespace omos {
namespace {

[[noreturn]] void exec_loader(const Job& job) {
  std::vector<std::string> command{path_from(job.prefix, "bin/omos")};
  command.insert(command.end(), job.naming_options.begin(), job.naming_options.end());
  command.insert(command.end(), {"--", job.blueprint.empty() ? job.program : job.blueprint});
  command.insert(command.end(), job.command.begin() + 1, job.command.end());
  ::execv(command[0].c_str(), exec_array(command).data());
  fail_errno("{}", command[0]);
}

[[noreturn]] void run_child(const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    fmt::print(stderr, "omosctl: {}\n", error.what());
    ::_exit(static_cast<int>(error.status()));
  }
  ::_exit(static_cast<int>(Status::failed));
}

}  // namespace

void become_job(const Job& job, const VariableChanges& variables) {
  change_variables(variables);
  if (!job.blueprint.empty() || (variables.empty() && !job.children)) exec_loader(job);
  const std::vector<char*> arguments = exec_array(job.command);
  // A script sees the path as $0.
  const std::string& path =
      job.command[0].find('/') != std::string::npos ? job.command[0] : job.program;
  if (job.changes_behaviour)
    bare::report_if_unreached(path_from(job.prefix, "bin/omos").c_str(),
                              {AT_FDCWD, path.c_str(), arguments.data(), environ, 0}, true);
  ::execv(path.c_str(), arguments.data());
  const int error = errno;
  if (error == ENOENT)
    throw_system_error(error, job.program + (exists(path) ? ": its interpreter" : ""));
  fail("{}: {}", job.program, std::strerror(error));
}

int wait_for_child(const std::function<void()>& body) {
  sigset_t awaited;
  sigset_t old_mask;
  ::sigemptyset(&awaited);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2})
    ::sigaddset(&awaited, number);
  ::sigprocmask(SIG_BLOCK, &awaited, &old_mask);
  const auto old_action = ::signal(SIGCHLD, SIG_DFL);  // if ignored, no status would be kept
  const auto restore_signals = [&] {
    ::signal(SIGCHLD, old_action);
    ::sigprocmask(SIG_SETMASK, &old_mask, nullptr);
  };

  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child < 0) fail_errno("cannot start the job");
  if (child == 0) {
    restore_signals();
    run_child(body);
  }
  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t info{};
    // A terminal's signals have reached the child already.
    if (::sigwaitinfo(&awaited, &info) > 0 && info.si_signo != SIGCHLD && info.si_code != SI_KERNEL)
      ::kill(child, info.si_signo);
  }
  restore_signals();
  return status;
}

int end_like_child(int wait_status) {
  if (WIFEXITED(wait_status)) return WEXITSTATUS(wait_status);
  std::fflush(nullptr);
  const rlimit no_core{};
  ::setrlimit(RLIMIT_CORE, &no_core);
  ::signal(WTERMSIG(wait_status), SIG_DFL);
  ::raise(WTERMSIG(wait_status));
  return 128 + WTERMSIG(wait_status);
}

}  // namespace omos
