// Runs a job with the user's daemon, or with one of its own.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "base/variables.h"
#include "client-lib/control/client.h"
#include "client-lib/jobs/start.h"
#include "proto/job.h"

namespace omos {
namespace {

bool needs_images(const Job& job) { return job.changes_behaviour || is_switched_on("OMOS_STRICT"); }

void warn_or_fail(const Job& job, const Error& error) {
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
  PrivateDaemon() { ::setenv("OMOS_SOCKET", socket().c_str(), 1); }
  PrivateDaemon(const PrivateDaemon&) = delete;
  PrivateDaemon& operator=(const PrivateDaemon&) = delete;
  ~PrivateDaemon() {
    if (!is_running()) return;
    ::kill(pid_, SIGTERM);
    ::kill(pid_, SIGCONT);
    ::waitpid(pid_, nullptr, 0);
  }

  // Returns once it answers.
  void start(const std::string& program) {
    std::vector<std::string> environment = own_variables();
    std::erase_if(environment, launch::affects_startup);
    set_in(environment, "OMOS_IDLE_EXIT", "0");  // the job may be silent for a long time
    pid_ = spawn({program, "--child-of", std::to_string(::getpid())},
                 {.environment = environment,
                  .descriptors = {{0, null_device}, {1, null_device}, {2, null_device}},
                  .closes_other_descriptors = true,
                  .new_session = true});
    connect();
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
  PrivateDaemon daemon;
  bool has_daemon = true;
  try {
    daemon.start(path_from(job.prefix, "bin/omosd"));
  } catch (const Error& error) {
    warn_or_fail(job, error);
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

int run_job(const Job& job) {
  if (job.private_daemon) return end_like_child(run_privately(job));
  std::string settings;
  try {
    constexpr std::chrono::milliseconds brief{200};
    if (follows_children(job))
      ControlClient::connect_or_start(needs_images(job) ? ControlClient::usual_timeout : brief);
    settings = settings_for(job);
  } catch (const Error& error) {
    warn_or_fail(job, error);
  }
  become_job(job, settings);
}

}  // namespace omos
