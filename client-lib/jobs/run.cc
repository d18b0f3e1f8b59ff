// Runs a job with the user's daemon, or with one of its own.
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "base/files.h"
#include "base/variables.h"
#include "client-lib/control/client.h"
#include "client-lib/jobs/private_daemon.h"
#include "client-lib/jobs/start.h"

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

VariableChanges variables_for(const Job& job) {
  return follows_children(job) ? job_variables(job) : VariableChanges();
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
  const VariableChanges variables = variables_for(job);
  const int status = wait_for_child([&] { become_job(job, variables); });
  if (has_daemon) daemon.finish(status);
  return status;
}

}  // namespace

int run_job(const Job& job) {
  if (job.private_daemon) return end_like_child(run_privately(job));
  VariableChanges variables;
  try {
    constexpr std::chrono::milliseconds brief{200};
    if (follows_children(job))
      ControlClient::connect_or_start(needs_images(job) ? ControlClient::usual_timeout : brief);
    variables = variables_for(job);
  } catch (const Error& error) {
    warn_or_fail(job, error);
  }
  become_job(job, variables);
}

}  // namespace omos
