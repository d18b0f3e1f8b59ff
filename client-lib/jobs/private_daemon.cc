// Starts a job's own daemon, and ends it.
#include "client-lib/jobs/private_daemon.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/process.h"
#include "base/text.h"
#include "base/variables.h"

namespace omos {
namespace {

constexpr int pause_us = 2000;

constexpr std::array interrupts{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

// A shell that is interrupted may exit with 128 plus the signal's number, instead of dying of it.
bool was_interrupted(int wait_status) {
  return std::ranges::count(interrupts, exit_status_of(wait_status) - 128) != 0;
}

// While this exists, the first interrupt is only noted, so that the job's status is not lost.
class InterruptNote {
 public:
  InterruptNote() {
    struct sigaction note{};
    note.sa_handler = [](int) { has_come_ = 1; };
    note.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    for (size_t index = 0; index < interrupts.size(); ++index) {
      ::sigaction(interrupts[index], nullptr, &before_[index]);
      if (before_[index].sa_handler != SIG_IGN) ::sigaction(interrupts[index], &note, nullptr);
    }
  }
  InterruptNote(const InterruptNote&) = delete;
  InterruptNote& operator=(const InterruptNote&) = delete;
  ~InterruptNote() {
    for (size_t index = 0; index < interrupts.size(); ++index)
      ::sigaction(interrupts[index], &before_[index], nullptr);
  }

  static bool has_come() { return has_come_ != 0; }

 private:
  static inline volatile std::sig_atomic_t has_come_ = 0;
  std::array<struct sigaction, interrupts.size()> before_{};
};

void await_builds(ControlClient& client) {
  const InterruptNote interrupt;
  while (!InterruptNote::has_come()) {
    const control::DaemonStatus status = client.finish_builds();
    if (status.builds_running() + status.builds_queued() == 0) return;
    ::usleep(4 * pause_us);
  }
}

void print_summary(const control::EventCounts& stats) {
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

void PrivateDaemon::finish(int wait_status) {
  try {
    ControlClient client = connect();
    if (!was_interrupted(wait_status)) await_builds(client);
    print_summary(client.stats().this_daemon());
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
