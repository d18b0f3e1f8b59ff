// Runs a job with the user's daemon, or with one of its own.
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "base/files.h"
#include "base/variables.h"
#include "client-lib/control/client.h"
#include "client-lib/jobs/private_daemon.h"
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
  if (has_daemon) daemon.finish(status);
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
