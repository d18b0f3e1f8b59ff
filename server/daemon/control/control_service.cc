// The daemon's end of the control socket: reads requests, runs their commands and sends the
// replies.
#include <sys/socket.h>

#include "proto/repeated_fields.h"
#include "server/daemon/control/commands.h"

namespace omos::daemon {
namespace {

// Lets a client tell a long command from a daemon that hangs.
constexpr auto heartbeat_interval = std::chrono::seconds(5);

LaunchSettings settings_of(const control::RequestedLaunch& message) {
  LaunchSettings launch{message.file(), message.working_folder(), texts_of(message.variables()),
                        message.stack_limit()};
  validate(launch);
  return launch;
}

class ControlConnection : public Connection {
 public:
  ControlConnection(Daemon& daemon, Fd socket)
      : Connection(daemon.loop, std::move(socket)), daemon_(daemon), heartbeat_(daemon.loop) {}

  void read() override {
    try {
      while (const std::optional<std::string> frame = reader_.read(watch_.fd())) {
        control::ControlRequest request;
        if (!request.ParseFromString(*frame) || request.version() == control::VERSION_UNKNOWN)
          fail("this is not the control protocol");
        if (busy() || !unsent_.empty()) fail("the last request has not been answered yet");
        if (request.version() != control::VERSION_CURRENT)
          return daemon_.leave(Daemon::Departure::replaceable,
                               "a client of another version has called");
        handle(request);
      }
    } catch (const Error& error) {
      return dismiss(Reason::unsupported, fmt::format("bad request: {}", error.what()));
    }
    if (reader_.ended())
      close();
    else
      read_when_ready();
  }

  void dismiss(Reason, const std::string& message) override {
    send_failure(Error(Status::failed, message));
    close();
  }

  void announce_departure() override {
    control::ControlReply reply;
    reply.set_other_version(true);
    send(reply);
    close();
  }

 private:
  void handle(const control::ControlRequest& request) {
    set_busy(true);
    keep_client_waiting();
    try {
      refresh_state();
      dispatch(request);
    } catch (const Error&) {
      respond([](control::ControlReply&) { throw; });
    }
  }

  // Brings the settings and the counts up to date for the reply. `status` must answer even if the
  // cache is unusable, so its errors do not end the request.
  void refresh_state() {
    try {
      daemon_.reload_config();
      daemon_.cache_manager.check();
      daemon_.cache_manager.save_uses();
    } catch (const Error& error) {
      daemon_.cache_manager.recover(error);
    }
  }

  void dispatch(const control::ControlRequest& request) {
    CacheManager& cache_manager = daemon_.cache_manager;
    const std::vector<std::string> files = texts_of(request.files());
    control::ControlReply reply;
    switch (request.command()) {
      case control::COMMAND_SHOW:
      case control::COMMAND_BUILD:
        return build(request);
      case control::COMMAND_EXPLAIN:
        return explain(daemon_, settings_of(request.launch()), responder());
      case control::COMMAND_COLLECT_GARBAGE:
        return collect_garbage(daemon_, responder());
      case control::COMMAND_VERIFY:
        return verify(daemon_, responder());
      case control::COMMAND_FINISH_BUILDS:
        daemon_.plugin_learner.order_now();
        daemon_.provider.builds().wind_down();
        [[fallthrough]];
      case control::COMMAND_STATUS:
        *reply.mutable_status() = report_status(daemon_);
        break;
      case control::COMMAND_ZERO_STATS:
        daemon_.totals.zero(daemon_.counters());
        [[fallthrough]];
      case control::COMMAND_STATS:
        *reply.mutable_stats() = report_stats(daemon_);
        break;
      case control::COMMAND_LIST:
        *reply.mutable_list() = list_entries(daemon_);
        break;
      case control::COMMAND_EVICT:
        *reply.mutable_eviction() = evict(cache_manager, files);
        break;
      case control::COMMAND_EVICT_ALL:
        *reply.mutable_eviction() = evict_all(daemon_);
        break;
      case control::COMMAND_PIN:
      case control::COMMAND_UNPIN:
        *reply.mutable_pins() =
            set_pinned(daemon_, files, request.command() == control::COMMAND_PIN);
        break;
      case control::COMMAND_RERANDOMIZE:
        reply.mutable_rerandomization()->set_evicted(cache_manager.rerandomize());
        break;
      case control::COMMAND_CONFIG:
        *reply.mutable_config() = describe_config(daemon_.config);
        break;
      case control::COMMAND_STOP:
        daemon_.leave(Daemon::Departure::stopped, "it was told to stop");
        reply.set_stopping(true);
        break;
      default:
        throw Error(Status::failed,
                    "this daemon does not know the command; omosctl stop replaces it");
    }
    finish(reply);
  }

  void build(const control::ControlRequest& request) {
    LaunchSettings launch = settings_of(request.launch());
    const bool show = request.command() == control::COMMAND_SHOW;
    if (!may_wait()) throw Error(Status::failed, "the daemon is at max-connections");
    const ImageQueryPtr query = query_ =
        std::make_shared<ImageQuery>(ImageQuery{.launch = std::move(launch),
                                                .waits = true,
                                                .needs_full_image = !request.takes_quick_image()});
    query->on_progress = [this](const std::string& stage) { send_progress(stage); };
    query->on_answer = [this, show](const ImageQuery& answered, Answer answer) {
      add_hint(answer.refusal);
      const Action report = [this, self = shared_from_this(), show, answered, answer] {
        if (closed()) return;
        respond([&](control::ControlReply& reply) {
          if (show)
            *reply.mutable_description() = describe_image(daemon_, answer);
          else
            *reply.mutable_build() = report_build(daemon_, answered, answer);
        });
      };
      const PluginHost host{answered.launch.file,
                            answer.loaded ? answer.loaded->entry.plugin_key : ""};
      if (host.key.empty() || !daemon_.plugin_sets.names_plugins(host)) return report();
      daemon_.plugin_sets.build_named(host, report);
    };
    daemon_.provider.resolve(query);
  }

  Respond responder() {
    return [this, self = shared_from_this()](const FillReply& fill) { respond(fill); };
  }

  void respond(const FillReply& fill) {
    try {
      control::ControlReply reply;
      fill(reply);
      finish(reply);
    } catch (const cache::DamagedIndex& error) {
      daemon_.cache_manager.recover(error);
      send_failure(error, "; it has been replaced, so try again");
    } catch (const Error& error) {
      send_failure(error);
    }
  }

  void finish(const control::ControlReply& reply) {
    set_busy(false);
    send(reply);
  }

  void send_failure(const Error& error, const std::string& advice = "") {
    control::ControlReply reply;
    control::ControlFailure& failure = *reply.mutable_failure();
    failure.set_status(static_cast<uint32_t>(error.status()));
    failure.set_message(error.what() + advice);
    failure.set_error_number(error.number());
    finish(reply);
  }

  void send_progress(const std::string& stage) {
    control::ControlReply reply;
    reply.set_progress(stage);
    if (unsent_.empty()) send(reply);
  }

  void keep_client_waiting() {
    heartbeat_.start(heartbeat_interval, [this] {
      if (!busy()) return;
      keep_client_waiting();
      send_progress("");
    });
  }

  void send(const control::ControlReply& reply) {
    const bool flushing = !unsent_.empty();
    unsent_ += framed(reply.SerializeAsString());
    if (!flushing) flush();
  }

  void flush() {
    const auto self = shared_from_this();
    const ssize_t count = ::send(watch_.fd(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN) return close();
    unsent_.erase(0, std::max<ssize_t>(count, 0));
    if (!unsent_.empty()) watch_.when_writable([this] { flush(); });
  }

  Daemon& daemon_;
  FrameReader reader_{max_control_request_size};
  std::string unsent_;
  Timer heartbeat_;
};

}  // namespace

std::shared_ptr<Connection> serve_control(Daemon& daemon, Fd socket) {
  return std::make_shared<ControlConnection>(daemon, std::move(socket));
}

}  // namespace omos::daemon
