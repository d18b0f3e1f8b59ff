// Starts the daemon, and exchanges control messages with it.
#include "client-lib/control/client.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <utility>

#include "base/files.h"
#include "base/process.h"
#include "base/variables.h"
#include "bootstrap-loader/freestanding/daemon_start.h"
#include "bootstrap-loader/freestanding/executable.h"
#include "proto/frames.h"
#include "proto/repeated_fields.h"

namespace omos {
namespace {

using control::ControlReply;

[[noreturn]] void give_up(const std::string& message) { throw Error(Status::failed, message); }

control::ControlRequest request_for(control::ControlCommand command,
                                    const std::vector<std::string>& files = {}) {
  control::ControlRequest request;
  request.set_version(control::VERSION_CURRENT);
  request.set_command(command);
  assign_all(*request.mutable_files(), files);
  return request;
}

control::ControlRequest request_for(control::ControlCommand command, const LaunchSettings& launch) {
  control::ControlRequest request = request_for(command);
  control::RequestedLaunch& settings = *request.mutable_launch();
  settings.set_file(launch.file);
  settings.set_working_folder(launch.working_folder);
  assign_all(*settings.mutable_variables(), launch.variables);
  settings.set_stack_limit(launch.stack_limit);
  return request;
}

// The omosd beside this program, or else the one on PATH.
std::string daemon_program() {
  std::string beside = folder_of(real_path("/proc/self/exe")) + "/omosd";
  const std::string folders = variable("PATH");
  std::string found(folders.size() + sizeof "./omosd", '\0');
  if (exists(beside) || !bare::find_on_path(folders, "omosd", found.data())) return beside;
  return found.substr(0, found.find('\0'));
}

// Returns once a daemon listens.
void start_daemon() {
  const std::string program = daemon_program();
  const CapturedOutput output;
  const long result = bare::start_daemon(program.c_str(), environ, output.descriptor());
  if (result < 0) throw_system_error(static_cast<int>(-result), "cannot run " + program);
  if (result == 0) return;
  const std::string text = output.text();
  give_up("cannot start the daemon: " + text.substr(0, text.find_last_not_of('\n') + 1));
}

}  // namespace

std::optional<ControlClient> ControlClient::connect(const std::string& socket,
                                                    std::chrono::milliseconds timeout) {
  const std::string path = control_socket_path(socket);
  Fd connection(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval limit{timeout.count() / 1000, timeout.count() % 1000 * 1000};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    ::setsockopt(connection.get(), SOL_SOCKET, option, &limit, sizeof limit);
  if (!connect_to(connection.get(), path)) {
    if (errno == ENOENT || errno == ECONNREFUSED) return std::nullopt;
    fail_errno("cannot reach the daemon at {}", path);
  }
  if (!peer_is_this_user(connection.get())) give_up(path + " belongs to another user's daemon");
  return ControlClient(std::move(connection));
}

ControlClient ControlClient::connect_or_start(std::chrono::milliseconds timeout) {
  for (int attempt = 0; attempt < 4; ++attempt) {
    if (attempt > 0) start_daemon();
    try {
      if (std::optional<ControlClient> client =
              connect(launch_socket_path(), attempt == 0 ? timeout : usual_timeout)) {
        client->status();
        return std::move(*client);
      }
    } catch (const DaemonLeft&) {
      continue;
    }
  }
  give_up(fmt::format("the daemon does not stay; see {}", log_path(launch_socket_path())));
}

ControlReply ControlClient::call(const control::ControlRequest& request,
                                 ControlReply::KindCase expected, const OnStage& on_stage) {
  // If this fails, the daemon may still have said why before it hung up.
  send_frame(socket_.get(), request.SerializeAsString());
  FrameReader reader;
  while (const std::optional<std::string> frame = reader.read(socket_.get())) {
    ControlReply reply;
    if (!reply.ParseFromString(*frame)) reply.Clear();
    if (reply.kind_case() == expected) return reply;
    if (reply.has_other_version()) throw DaemonOfOtherVersion();
    if (const control::ControlFailure& failure = reply.failure(); reply.has_failure())
      throw Error(static_cast<Status>(failure.status()), failure.message(), failure.error_number());
    if (!reply.has_progress()) give_up("the daemon's reply is damaged");
    if (on_stage && !reply.progress().empty()) on_stage(reply.progress());
  }
  if (reader.ended()) throw DaemonLeft("the daemon went away before it answered");
  give_up("the daemon does not answer; if it is stopped or hangs, kill it");
}

control::DaemonStatus ControlClient::status() {
  return call(request_for(control::COMMAND_STATUS), ControlReply::kStatus).status();
}
control::DaemonStats ControlClient::stats() {
  return call(request_for(control::COMMAND_STATS), ControlReply::kStats).stats();
}
control::DaemonStats ControlClient::zero_stats() {
  return call(request_for(control::COMMAND_ZERO_STATS), ControlReply::kStats).stats();
}
control::DaemonStatus ControlClient::finish_builds() {
  return call(request_for(control::COMMAND_FINISH_BUILDS), ControlReply::kStatus).status();
}
control::ImageList ControlClient::list() {
  return call(request_for(control::COMMAND_LIST), ControlReply::kList).list();
}
control::ConfigDescription ControlClient::config() {
  return call(request_for(control::COMMAND_CONFIG), ControlReply::kConfig).config();
}
control::LaunchExplanation ControlClient::explain(const LaunchSettings& launch) {
  return call(request_for(control::COMMAND_EXPLAIN, launch), ControlReply::kExplanation)
      .explanation();
}
control::ImageDescription ControlClient::show(const LaunchSettings& launch,
                                              const OnStage& on_stage) {
  return call(request_for(control::COMMAND_SHOW, launch), ControlReply::kDescription, on_stage)
      .description();
}
control::BuildReport ControlClient::build(const LaunchSettings& launch, const OnStage& on_stage,
                                          Tier tier) {
  control::ControlRequest request = request_for(control::COMMAND_BUILD, launch);
  request.set_takes_quick_image(tier == Tier::any);
  return call(request, ControlReply::kBuild, on_stage).build();
}
control::EvictionReport ControlClient::evict(const std::vector<std::string>& files) {
  return call(request_for(control::COMMAND_EVICT, files), ControlReply::kEviction).eviction();
}
control::EvictionReport ControlClient::evict_all() {
  return call(request_for(control::COMMAND_EVICT_ALL), ControlReply::kEviction).eviction();
}
control::PinList ControlClient::pin(const std::vector<std::string>& files) {
  return call(request_for(control::COMMAND_PIN, files), ControlReply::kPins).pins();
}
control::PinList ControlClient::unpin(const std::vector<std::string>& files) {
  return call(request_for(control::COMMAND_UNPIN, files), ControlReply::kPins).pins();
}
control::SpaceFreed ControlClient::collect_garbage() {
  return call(request_for(control::COMMAND_COLLECT_GARBAGE), ControlReply::kCollection)
      .collection();
}
control::VerifyReport ControlClient::verify() {
  return call(request_for(control::COMMAND_VERIFY), ControlReply::kVerification).verification();
}
control::RerandomizeReport ControlClient::rerandomize() {
  return call(request_for(control::COMMAND_RERANDOMIZE), ControlReply::kRerandomization)
      .rerandomization();
}

pid_t ControlClient::stop() {
  pid_t pid = peer_of(socket_.get()).pid;
  Fd process(::syscall(SYS_pidfd_open, pid, 0));
  try {
    // A daemon in another pid namespace knows itself by another number. Then this waits only until
    // it closes the connection.
    if (const pid_t own = status().pid(); std::exchange(pid, own) != own) process.reset();
    call(request_for(control::COMMAND_STOP), ControlReply::kStopping);
  } catch (const DaemonOfOtherVersion&) {  // NOLINT(bugprone-empty-catch): it is leaving already
  }
  pollfd gone{process ? process.get() : socket_.get(), POLLIN, 0};
  if (::poll(&gone, 1, usual_timeout.count()) == 0) give_up("the daemon does not exit");
  return pid;
}

}  // namespace omos
