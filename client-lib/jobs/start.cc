// Starts a job's first process, and waits for it.
#include "client-lib/jobs/start.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "base/error.h"
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "bootstrap-loader/freestanding/job_exec.h"
#include "proto/job.h"

namespace omos {
namespace {

std::string loader_of(const Job& job) { return path_from(job.prefix, "bin/omos"); }

// ld.so splits LD_PRELOAD at spaces and colons and knows no quoting, so under such a prefix the
// shim goes by a link beside `address`, in a folder of the user's own.
std::string shim_of(const Job& job, const std::string& address) {
  std::string shim = path_from(job.prefix, job::shim_path);
  if (shim.find_first_of(" :") == std::string::npos) return shim;
  std::string link = address + ".so";
  if (struct stat status{}; ::lstat(link.c_str(), &status) == 0 && !S_ISLNK(status.st_mode))
    return shim;  // the user's own file
  const std::string fresh = fmt::format("{}.{}", link, ::getpid());
  if (::symlink(shim.c_str(), fresh.c_str()) != 0) return shim;
  if (::rename(fresh.c_str(), link.c_str()) == 0) return link;
  ::unlink(fresh.c_str());
  return shim;
}

[[noreturn]] void exec_loader(const Job& job, const std::string& settings) {
  std::vector<std::string> command{loader_of(job)};
  if (!settings.empty()) command.insert(command.end(), {"--job", settings});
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

std::string job_settings(const Job& job, std::string_view mode, const std::string& address) {
  const std::vector<std::string> fields{std::string(mode), address, job.followed,
                                        shim_of(job, address), loader_of(job)};
  for (const std::string& field : fields)
    if (field.find('\n') != std::string::npos)
      throw Error(Status::failed, fmt::format("a job cannot use a path with a newline: {}", field));
  return join(fields, "\n");
}

void become_job(const Job& job, const std::string& settings) {
  if (!job.blueprint.empty() || (settings.empty() && !job.children)) exec_loader(job, settings);
  const std::vector<char*> arguments = exec_array(job.command);
  // A script sees the path as $0.
  const std::string& path =
      job.command[0].find('/') != std::string::npos ? job.command[0] : job.program;
  if (!settings.empty())
    bare::exec_in_job(settings.c_str(), path.c_str(), arguments.data(), environ);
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
