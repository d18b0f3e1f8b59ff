// Starts the daemon, and exchanges control messages with it.
#include "client-lib/control/client.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>
#include <climits>

#include "base/files.h"
#include "base/json.h"
#include "base/process.h"
#include "base/text.h"
#include "proto/control.pb.h"
#include "proto/frames.h"
#include "proto/launch.h"

namespace omos {
namespace {

[[noreturn]] void give_up(const std::string& message) { throw Error(Status::failed, message); }

class DaemonLeft : public Error {
 public:
  explicit DaemonLeft(const char* message) : Error(Status::failed, message) {}
};

bool has_name_among(std::string_view variable, const std::vector<std::string>& names) {
  for (const std::string_view name : names)
    if (variable.starts_with(name) && variable.substr(name.size()).starts_with('=')) return true;
  return false;
}

Json::Value parse_object(const std::string& text) {
  Json::Value value = parse_json(text);
  if (!value.isObject()) give_up("the daemon's reply is not a JSON object");
  return value;
}

std::string encode_request(int command, const LaunchSettings& launch,
                           const std::vector<std::string>& files) {
  control::Request request;
  request.set_version(control::VERSION_CURRENT);
  request.set_command(static_cast<control::Command>(command));
  control::Launch& settings = *request.mutable_launch();
  settings.set_file(launch.file);
  settings.set_working_folder(launch.working_folder);
  for (const std::string& variable : launch.variables) settings.add_variables(variable);
  settings.set_stack_limit(launch.stack_limit);
  for (const std::string& file : files) request.add_files(file);
  return request.SerializeAsString();
}

}  // namespace

LaunchSettings LaunchSettings::current(const std::string& file) {
  LaunchSettings launch;
  std::array<char, PATH_MAX> folder;
  if (::getcwd(folder.data(), folder.size()) != nullptr)
    launch.working_folder = folder.data();
  else if (!file.starts_with('/'))
    fail_errno("{}: the working folder", file);
  launch.file = path_from(launch.working_folder, file);
  const std::vector<std::string> keyed = split(launch::keyed_names, " ");
  for (char** variable = environ; variable != nullptr && *variable != nullptr; ++variable)
    if (has_name_among(*variable, keyed)) launch.variables.emplace_back(*variable);
  for (std::string& variable : user_root_variables())
    launch.variables.push_back(std::move(variable));
  rlimit stack{};
  ::getrlimit(RLIMIT_STACK, &stack);
  launch.stack_limit = stack.rlim_cur;
  return launch;
}

void start_daemon() {
  const std::string beside = folder_of(real_path("/proc/self/exe")) + "/omosd";
  const Finished starter = run_process({exists(beside) ? beside : "omosd"});
  if (starter.status != 0)
    give_up("cannot start the daemon: " +
            starter.output.substr(0, starter.output.find_last_not_of('\n') + 1));
}

std::optional<ControlClient> ControlClient::connect(const std::string& socket,
                                                    std::chrono::milliseconds patience) {
  const std::string path = control_socket_path(socket);
  Fd connection(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval limit{patience.count() / 1000, patience.count() % 1000 * 1000};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    ::setsockopt(connection.get(), SOL_SOCKET, option, &limit, sizeof limit);
  const SocketAddress address(path);
  if (!address.connect(connection.get())) {
    if (errno == ENOENT || errno == ECONNREFUSED) return std::nullopt;
    fail_errno("cannot reach the daemon at {}", path);
  }
  if (!peer_is_this_user(connection.get())) give_up(path + " belongs to another user's daemon");
  return ControlClient(std::move(connection));
}

ControlClient ControlClient::connect_or_start(std::chrono::milliseconds patience) {
  for (int attempt = 0; attempt < 4; ++attempt) {
    if (attempt > 0) start_daemon();
    try {
      if (std::optional<ControlClient> client =
              connect(launch_socket_path(), attempt == 0 ? patience : usual_patience)) {
        client->status();
        return std::move(*client);
      }
    } catch (const DaemonLeft&) {
      continue;
    }
  }
  give_up(fmt::format("the daemon does not stay; see {}", log_path(launch_socket_path())));
}

Json::Value ControlClient::call(int command, const LaunchSettings& launch,
                                const std::vector<std::string>& files, const Progress& progress) {
  // If this fails, the daemon may still have said why before it hung up.
  send_frame(socket_.get(), encode_request(command, launch, files));
  FrameReader reader;
  while (const std::optional<std::string> frame = reader.read(socket_.get())) {
    control::Reply reply;
    if (!reply.ParseFromString(*frame)) give_up("the daemon's reply is damaged");
    if (reply.has_other_version())
      throw DaemonLeft("the daemon was of another version, and has left; try again");
    if (reply.has_failure())
      throw Error(static_cast<Status>(reply.failure().status()), reply.failure().message());
    if (reply.has_json()) return parse_object(reply.json());
    if (progress && !reply.progress().empty()) progress(reply.progress());
  }
  if (reader.ended()) throw DaemonLeft("the daemon went away before it answered");
  give_up("the daemon does not answer; if it is stopped or hangs, kill it");
}

Json::Value ControlClient::status() { return call(control::COMMAND_STATUS); }
Json::Value ControlClient::stats() { return call(control::COMMAND_STATS); }
Json::Value ControlClient::list() { return call(control::COMMAND_LIST); }
Json::Value ControlClient::evict_all() { return call(control::COMMAND_EVICT_ALL); }
Json::Value ControlClient::collect_garbage() { return call(control::COMMAND_COLLECT_GARBAGE); }
Json::Value ControlClient::verify() { return call(control::COMMAND_VERIFY); }
Json::Value ControlClient::rerandomize() { return call(control::COMMAND_RERANDOMIZE); }
Json::Value ControlClient::config() { return call(control::COMMAND_CONFIG); }

Json::Value ControlClient::show(const LaunchSettings& launch, const Progress& progress) {
  return call(control::COMMAND_SHOW, launch, {}, progress);
}
Json::Value ControlClient::explain(const LaunchSettings& launch) {
  return call(control::COMMAND_EXPLAIN, launch);
}
Json::Value ControlClient::build(const LaunchSettings& launch, const Progress& progress) {
  return call(control::COMMAND_BUILD, launch, {}, progress);
}
Json::Value ControlClient::evict(const std::vector<std::string>& files) {
  return call(control::COMMAND_EVICT, {}, files);
}
Json::Value ControlClient::pin(const std::vector<std::string>& files) {
  return call(control::COMMAND_PIN, {}, files);
}
Json::Value ControlClient::unpin(const std::vector<std::string>& files) {
  return call(control::COMMAND_UNPIN, {}, files);
}

Json::Value ControlClient::stop() {
  const Json::Value pid = status()["pid"];
  // A daemon in another pid namespace knows itself by another number; then hanging up must do.
  const ucred peer = peer_of(socket_.get());
  const Fd process(peer.pid == pid.asInt() ? ::syscall(SYS_pidfd_open, peer.pid, 0) : -1);
  Json::Value reply = call(control::COMMAND_STOP);
  pollfd gone{process ? process.get() : socket_.get(), POLLIN, 0};
  if (::poll(&gone, 1, usual_patience.count()) == 0) give_up("the daemon does not exit");
  return reply;
}

}  // namespace omos
