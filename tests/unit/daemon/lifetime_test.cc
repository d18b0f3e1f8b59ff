// When the daemon exits by itself, and when it closes a connection.
#include <sys/socket.h>

#include "tests/unit/daemon/test_daemon.h"

namespace omos::daemon {
namespace {

Fd client_at(const std::string& path) {
  Fd client(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  REQUIRE(connect_to(client.get(), path));
  return client;
}

void send_waiting_request(const Fd& client, const Daemon& daemon, const std::string& file) {
  const launch::Request request{.magic = launch::magic,
                                .version = launch::version,
                                .verb = launch::Verb::launch,
                                .flags = launch::wait,
                                .root = daemon.root};
  const std::string message = fmt::format("{1}{2}{0}/{0}", '\0', record_text(request), file);
  REQUIRE(::send(client.get(), message.data(), message.size(), 0) > 0);
}

// The message of the daemon's reply; empty if there is none yet.
std::string told(const Fd& client) {
  std::array<char, 1024> reply{};
  ::recv(client.get(), reply.data(), reply.size() - 1, 0);
  return &reply[sizeof(launch::Reply)];
}

TEST_CASE_METHOD(TestDaemon, "the daemon exits after idle-exit without a request or a build") {
  config().idle_exit = 100;
  config().build_time_limit = 1000;
  pass(99s);
  SECTION("from its start") { pass(0s); }
  SECTION("from the last request") {
    build_image_of("a");
    const Fd client = client_at(path("socket"));
    send_waiting_request(client, *daemon, path("a"));
    pass(0s);
    pass(99s);
  }
  SECTION("from the end of the last build") {
    wait_for("a");
    pass(500s);
    succeed(builds.at(0));
    pass(99s);
  }
  CHECK_FALSE(daemon->loop.stopped());
  pass(1s);
  CHECK(daemon->loop.stopped());
}

TEST_CASE_METHOD(TestDaemon, "with an idle-exit of 0 it stays until its socket is gone") {
  config().idle_exit = 0;
  pass(1000h);
  CHECK_FALSE(daemon->loop.stopped());
  REQUIRE(::unlink(path("socket").c_str()) == 0);
  pass(1s);
  CHECK(daemon->loop.stopped());
}

TEST_CASE_METHOD(
    TestDaemon,
    "a silent connection is closed after a minute, but not one that waits for a build") {
  write("a", "a");
  const Fd silent = client_at(path("socket"));
  const Fd waiting = client_at(path("socket"));
  send_waiting_request(waiting, *daemon, path("a"));
  pass(0s);
  pass(59s);
  CHECK(told(silent).empty());
  pass(1s);
  CHECK(told(silent) == "the connection was silent for too long");
  pass(2min);
  CHECK(told(waiting).empty());
  CHECK(daemon->launch_listener.connections() == 1);
}

TEST_CASE_METHOD(TestDaemon, "the connection that has been silent longest makes room") {
  const Fd first = client_at(path("socket"));
  const Fd second = client_at(path("socket"));
  pass(0s);
  const Fd third = client_at(path("socket"));
  SECTION("at max-connections") {
    config().max_connections = 2;
    pass(0s);
    CHECK(told(first) == "the daemon is at max-connections");
  }
  SECTION("when descriptors run out") {
    {
      const NoDescriptors shortage;
      pass(0s);
    }
    pass(1ms);
    CHECK(told(first) == "the daemon is out of descriptors");
  }
  CHECK(told(second).empty());
  CHECK(daemon->launch_listener.connections() == 2);
}

TEST_CASE_METHOD(TestDaemon, "a socket that cannot accept is not tried again") {
  Fd not_listening(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const Listener listener(daemon->loop, config(), std::move(not_listening), nullptr);
  pass(0s);
  CHECK_FALSE(listener.accepting());
}

}  // namespace
}  // namespace omos::daemon
