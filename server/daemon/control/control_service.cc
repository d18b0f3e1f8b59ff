// Serves omosctl and libomos: proto/control.proto.
#include <sys/socket.h>

#include "proto/control.pb.h"
#include "server/daemon/control/commands.h"

namespace omos::daemon {
namespace {

// Lets a client tell a long command from a daemon that hangs.
constexpr auto heartbeat_interval = std::chrono::seconds(5);

LaunchSettings settings_of(const control::Launch& message) {
  LaunchSettings launch{message.file(),
                        message.working_folder(),
                        {message.variables().begin(), message.variables().end()},
                        message.stack_limit()};
  validate(launch);
  return launch;
}

Json::Value object_with(const char* name, const Json::Value& value) {
  Json::Value object;
  object[name] = value;
  return object;
}

class ControlConnection : public Connection {
 public:
  ControlConnection(Daemon& daemon, Fd socket)
      : Connection(daemon.loop, std::move(socket)), daemon_(daemon), heartbeat_(daemon.loop) {}

  void read() override {
    try {
      while (const std::optional<std::string> frame = reader_.read(watch_.fd())) {
        control::Request request;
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
    send_failure(Status::failed, message);
    close();
  }

  void announce_departure() override {
    control::Reply reply;
    reply.set_other_version(true);
    send(reply);
    close();
  }

 private:
  void handle(const control::Request& request) {
    set_busy(true);
    beat();
    try {
      tidy_up();
      dispatch(request);
    } catch (const Error&) {
      respond([]() -> Json::Value { throw; });
    }
  }

  // So that the reply shows the present. A cache in trouble must not keep `status` from answering.
  void tidy_up() {
    try {
      daemon_.reload_config();
      daemon_.cache_manager.check();
      daemon_.cache_manager.save_uses();
    } catch (const Error& error) {
      daemon_.cache_manager.recover(error);
    }
  }

  void dispatch(const control::Request& request) {
    CacheManager& cache_manager = daemon_.cache_manager;
    const std::vector<std::string> files(request.files().begin(), request.files().end());
    switch (request.command()) {
      case control::COMMAND_STATUS:
        return finish(report_status(daemon_));
      case control::COMMAND_STATS:
        return finish(report_stats(daemon_));
      case control::COMMAND_LIST:
        return finish(list_entries(daemon_));
      case control::COMMAND_SHOW:
        return build(settings_of(request.launch()), true);
      case control::COMMAND_BUILD:
        return build(settings_of(request.launch()), false);
      case control::COMMAND_EXPLAIN:
        return explain(daemon_, settings_of(request.launch()), responder());
      case control::COMMAND_EVICT:
        return finish(evict(cache_manager, files));
      case control::COMMAND_EVICT_ALL:
        return finish(evict_all(daemon_));
      case control::COMMAND_PIN:
        return finish(set_pinned(daemon_, files, true));
      case control::COMMAND_UNPIN:
        return finish(set_pinned(daemon_, files, false));
      case control::COMMAND_COLLECT_GARBAGE:
        return collect_garbage(daemon_, responder());
      case control::COMMAND_VERIFY:
        return verify(daemon_, responder());
      case control::COMMAND_RERANDOMIZE:
        return finish(object_with("evicted", cache_manager.rerandomize()));
      case control::COMMAND_CONFIG:
        return finish(describe_config(daemon_.config));
      case control::COMMAND_STOP:
        daemon_.leave(Daemon::Departure::stopped, "it was told to stop");
        return finish(object_with("pid", ::getpid()));
      default:
        throw Error(Status::failed,
                    "this daemon does not know the command; omosctl stop replaces it");
    }
  }

  void build(LaunchSettings launch, bool show) {
    if (!may_wait()) throw Error(Status::failed, "the daemon is at max-connections");
    const ImageQueryPtr query = query_ =
        std::make_shared<ImageQuery>(ImageQuery{std::move(launch), true});
    query->on_progress = [this](const std::string& stage) { send_progress(stage); };
    query->on_answer = [this, show](const ImageQuery& answered, Answer answer) {
      const auto self = shared_from_this();
      add_hint(answer.refusal);
      respond([&] {
        return show ? report_image(daemon_, answer) : report_build(daemon_, answered, answer);
      });
    };
    daemon_.provider.resolve(query);
  }

  Respond responder() {
    return [this, self = shared_from_this()](const std::function<Json::Value()>& reply) {
      respond(reply);
    };
  }

  void respond(const std::function<Json::Value()>& reply) {
    try {
      finish(reply());
    } catch (const cache::DamagedIndex& error) {
      daemon_.cache_manager.recover(error);
      send_failure(error.status(),
                   fmt::format("{}; it has been replaced, so try again", error.what()));
    } catch (const Error& error) {
      send_failure(error.status(), error.what());
    }
  }

  void finish(const Json::Value& object) {
    control::Reply reply;
    reply.set_json(json_text(object));
    set_busy(false);
    send(reply);
  }

  void send_failure(Status status, const std::string& message) {
    control::Reply reply;
    reply.mutable_failure()->set_status(static_cast<uint32_t>(status));
    reply.mutable_failure()->set_message(message);
    set_busy(false);
    send(reply);
  }

  void send_progress(const std::string& stage) {
    control::Reply reply;
    reply.set_progress(stage);
    if (unsent_.empty()) send(reply);
  }

  void beat() {
    heartbeat_.start(heartbeat_interval, [this] {
      if (!busy()) return;
      beat();
      send_progress("");
    });
  }

  void send(const control::Reply& reply) {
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
