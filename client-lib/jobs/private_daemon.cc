// Starts a job's own daemon, and ends it.
#include "client-lib/jobs/private_daemon.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/process.h"
#include "base/text.h"
#include "base/variables.h"

namespace omos {
namespace {

constexpr int pause_us = 2000;

void print_summary(const control::DaemonStats& stats) {
  std::vector<std::string> reasons;
  for (const control::NamedCount& reason : stats.fallbacks_by_reason())
    reasons.push_back(fmt::format("{} {}", reason.value(), reason.key()));
  fmt::print(stderr, "omosctl: {} hits, {} builds, {} fallbacks{}\n", stats.hits(), stats.builds(),
             stats.fallbacks(), reasons.empty() ? "" : " (" + join(reasons, ", ") + ")");
}

}  // namespace

PrivateDaemon::PrivateDaemon() { ::setenv("OMOS_SOCKET", socket().c_str(), 1); }

PrivateDaemon::~PrivateDaemon() {
  if (!is_running()) return;
  ::kill(pid_, SIGTERM);
  ::kill(pid_, SIGCONT);
  ::waitpid(pid_, nullptr, 0);
}

void PrivateDaemon::start(const std::string& program) {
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

void PrivateDaemon::finish(int) {
  try {
    print_summary(connect().stats());
  } catch (const Error& error) {
    fmt::print(stderr, "omosctl: no summary: {}\n", error.what());
  }
}

ControlClient PrivateDaemon::connect() {
  for (int left_us = 60'000'000; left_us > 0 && is_running(); left_us -= pause_us) {
    if (auto client = ControlClient::connect(socket())) return std::move(*client);
    ::usleep(pause_us);
  }
  throw Error(Status::failed, "the private daemon is not running; omosctl doctor may say why");
}

bool PrivateDaemon::is_running() {
  if (pid_ > 0 && ::waitpid(pid_, nullptr, WNOHANG) != 0) pid_ = 0;
  return pid_ > 0;
}

}  // namespace omos
