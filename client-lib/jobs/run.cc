// Runs a job with the user's daemon, or with one of its own.
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "client-lib/control/client.h"
#include "client-lib/jobs/start.h"
#include "proto/job.h"

namespace omos {
namespace {

bool needs_images(const Job& job) { return job.changes_behaviour || is_switched_on("OMOS_STRICT"); }

void tolerate(const Job& job, const Error& error) {
  if (needs_images(job)) throw Error(error);
  fmt::print(stderr, "omosctl: the job runs without images: {}\n", error.what());
}

bool follows_children(const Job& job) {
  return job.children && (job.changes_behaviour || !is_switched_on("OMOS_DISABLE"));
}

std::string settings_for(const Job& job) {
  if (!follows_children(job)) return "";
  const std::string socket = launch_socket_path();
  if (job.changes_behaviour) return job_settings(job, job::mode_changed, socket);
  const bool is_strict = is_switched_on("OMOS_STRICT");
  return job_settings(job, is_strict ? job::mode_strict : job::mode_default, socket);
}

// A daemon on a socket of its own, with the usual cache. It ends with this object or this process.
class PrivateDaemon {
 public:
  explicit PrivateDaemon(const std::string& program) {
    ::setenv("OMOS_SOCKET", socket().c_str(), 1);
    const pid_t parent = ::getpid();
    pid_ = ::fork();
    if (pid_ < 0) fail_errno("cannot start {}", program);
    if (pid_ == 0) become_daemon(program, parent);
  }
  PrivateDaemon(const PrivateDaemon&) = delete;
  PrivateDaemon& operator=(const PrivateDaemon&) = delete;
  ~PrivateDaemon() {
    if (!is_running()) return;
    ::kill(pid_, SIGTERM);
    ::kill(pid_, SIGCONT);
    ::waitpid(pid_, nullptr, 0);
  }

  ControlClient connect() {
    constexpr int pause_us = 2000;
    for (int left_us = 60'000'000; left_us > 0 && is_running(); left_us -= pause_us) {
      if (auto client = ControlClient::connect(socket())) return std::move(*client);
      ::usleep(pause_us);
    }
    throw Error(Status::failed, "the private daemon is not running; omosctl doctor may say why");
  }

 private:
  [[noreturn]] static void become_daemon(const std::string& program, pid_t parent) {
    ::setsid();
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    const int null = ::open("/dev/null", O_RDWR);
    for (int number = 0; number < 3; ++number) ::dup2(null, number);
    ::close_range(3, ~0U, 0);
    ::unsetenv("LD_PRELOAD");
    // The job may be silent for longer than a daemon stays idle.
    ::setenv("OMOS_IDLE_EXIT", "0", 1);
    if (::getppid() == parent) ::execl(program.c_str(), program.c_str(), "--foreground", nullptr);
    ::_exit(1);
  }

  std::string socket() const { return path_from(folder_.path(), "socket"); }
  bool is_running() {
    if (pid_ > 0 && ::waitpid(pid_, nullptr, WNOHANG) != 0) pid_ = 0;
    return pid_ > 0;
  }

  ScratchFolder folder_;
  pid_t pid_ = 0;
};

void print_summary(const control::DaemonStats& stats) {
  std::vector<std::string> reasons;
  for (const control::NamedCount& reason : stats.fallbacks_by_reason())
    reasons.push_back(fmt::format("{} {}", reason.value(), reason.key()));
  fmt::print(stderr, "omosctl: {} hits, {} builds, {} fallbacks{}\n", stats.hits(), stats.builds(),
             stats.fallbacks(), reasons.empty() ? "" : " (" + join(reasons, ", ") + ")");
}

int run_privately(const Job& job) {
  PrivateDaemon daemon(path_from(job.prefix, "bin/omosd"));
  bool has_daemon = true;
  try {
    daemon.connect();
  } catch (const Error& error) {
    tolerate(job, error);
    has_daemon = false;
    ::setenv("OMOS_DISABLE", "1", 1);
  }
  const std::string settings = settings_for(job);
  const int status = wait_for_child([&] { become_job(job, settings); });
  try {
    if (has_daemon) print_summary(daemon.connect().stats());
  } catch (const Error& error) {
    fmt::print(stderr, "omosctl: no summary: {}\n", error.what());
  }
  return status;
}

}  // namespace

bool is_switched_on(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != 0 && std::string_view(value) != "0";
}

int run_job(const Job& job) {
  if (job.private_daemon) return end_like_child(run_privately(job));
  std::string settings;
  try {
    constexpr std::chrono::milliseconds brief{200};
    if (follows_children(job))
      ControlClient::connect_or_start(needs_images(job) ? ControlClient::usual_patience : brief);
    settings = settings_for(job);
  } catch (const Error& error) {
    tolerate(job, error);
  }
  become_job(job, settings);
}

}  // namespace omos
