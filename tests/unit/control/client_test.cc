// What the control client makes of each kind of reply.
#include "client-lib/control/client.h"

#include <sys/socket.h>

#include <catch2/catch_test_macros.hpp>

#include "proto/frames.h"

namespace omos {
namespace {

// A client, and the other end of its connection, where a test queues replies before it asks.
struct ScriptedDaemon {
  ScriptedDaemon() {
    int ends[2];
    REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    socket.reset(ends[0]);
    client.emplace(Fd(ends[1]));
  }
  void queue(const control::ControlReply& reply) const {
    REQUIRE(send_frame(socket.get(), reply.SerializeAsString()));
  }

  Fd socket;
  std::optional<ControlClient> client;
};

TEST_CASE_METHOD(ScriptedDaemon, "stages come before the reply, and heartbeats are no stages") {
  control::ControlReply reply;
  for (const char* stage : {"link", "", "capture"}) {
    reply.set_progress(stage);
    queue(reply);
  }
  reply.mutable_build()->set_file("/a");
  queue(reply);
  std::vector<std::string> stages;
  CHECK(client->build({}, [&](std::string_view stage) { stages.emplace_back(stage); }).file() ==
        "/a");
  CHECK(stages == std::vector<std::string>{"link", "capture"});
}

TEST_CASE_METHOD(ScriptedDaemon, "a failure is thrown with its kind and errno") {
  control::ControlReply reply;
  reply.mutable_failure()->set_status(static_cast<uint32_t>(Status::not_found));
  reply.mutable_failure()->set_message("caf\xe9");
  reply.mutable_failure()->set_error_number(ENOENT);
  queue(reply);
  try {
    client->list();
    FAIL("nothing was thrown");
  } catch (const Error& error) {
    CHECK(error.status() == Status::not_found);
    CHECK(error.number() == ENOENT);
    CHECK(error.what() == std::string("caf\xe9"));
  }
}

TEST_CASE_METHOD(ScriptedDaemon, "the reply to another command is not taken for an empty one") {
  control::ControlReply reply;
  reply.mutable_stats();
  queue(reply);
  CHECK_THROWS_AS(client->list(), Error);
}

TEST_CASE_METHOD(ScriptedDaemon, "a daemon of another version is known by the first field") {
  REQUIRE(send_frame(socket.get(), "\x08\x01"));
  CHECK_THROWS_AS(client->status(), DaemonOfOtherVersion);
}

TEST_CASE_METHOD(ScriptedDaemon, "a daemon that hangs up has left") {
  socket.reset();
  CHECK_THROWS_AS(client->status(), DaemonLeft);
}

}  // namespace
}  // namespace omos
