// Which builds the daemon starts, when, at which priority, and for how long.
#include "tests/unit/daemon/test_daemon.h"

namespace omos::daemon {
namespace {

TEST_CASE_METHOD(TestDaemon, "one build serves all who ask for a key") {
  const ClientView& first = wait_for("a");
  CHECK(launch("a").missed(Reason::first_launch));
  builds.at(0).report_stage("capturing");
  const ClientView& second = wait_for("a");
  pass(1s);
  REQUIRE(builds.size() == 1);
  CHECK(first.stages == std::vector<std::string>{"queued", "capturing"});
  CHECK(second.stages == std::vector<std::string>{"capturing"});
  succeed(builds[0]);
  CHECK(first.has_image());
  CHECK(second.has_image());
  CHECK(launch("a").has_image());
  CHECK(builds.size() == 1);
}

TEST_CASE_METHOD(TestDaemon, "awaited builds run up to max-builds at once, and before the others") {
  config().max_builds = 2;
  launch("background");
  for (const char* name : {"a", "b", "c"}) wait_for(name);
  pass(1s);
  REQUIRE(builds.size() == 2);
  succeed(builds[0]);
  succeed(builds[1]);
  REQUIRE(builds.size() == 3);
  CHECK(builds[2].task.launch.file == path("c"));
  CHECK_FALSE(builds[2].task.low_priority);
  succeed(builds[2]);
  CHECK(builds.at(3).task.launch.file == path("background"));
}

TEST_CASE_METHOD(TestDaemon, "builds that nobody waits for run one at a time, at low priority") {
  launch("a");
  launch("b");
  pass(1s);
  REQUIRE(builds.size() == 1);
  succeed(builds[0]);
  REQUIRE(builds.size() == 2);
  CHECK(builds[0].task.low_priority);
  CHECK(builds[1].task.low_priority);
}

TEST_CASE_METHOD(TestDaemon,
                 "a launch that asks again at once, to wait, gets the normal priority") {
  launch("a");
  pass(10ms);
  wait_for("a");
  REQUIRE(builds.size() == 1);
  CHECK_FALSE(builds[0].task.low_priority);
}

TEST_CASE_METHOD(TestDaemon, "a starved build starts over at normal priority once it is needed") {
  launch("a");
  pass(20ms);
  pass(7s);
  REQUIRE(builds.size() == 1);
  SECTION("somebody waits") { wait_for("a"); }
  SECTION("it is eight seconds old") { pass(1s); }
  REQUIRE(builds.size() == 2);
  CHECK(builds[0].was_killed);
  CHECK_FALSE(builds[1].task.low_priority);
  pass(1min);
  CHECK(builds.size() == 2);
}

TEST_CASE_METHOD(TestDaemon, "a build of low priority that gets its time goes on") {
  launch("a");
  pass(20ms);
  pass(1s);
  builds.at(0).time_used = 900ms;
  const ClientView& client = wait_for("a");
  succeed(builds[0]);
  CHECK(client.has_image());
  CHECK(builds.size() == 1);
}

TEST_CASE_METHOD(TestDaemon, "the time limit ends a build for good, and names its stage") {
  config().build_time_limit = 100;
  const ClientView& client = wait_for("a");
  builds.at(0).report_stage("running the pass slow");
  pass(99s);
  const ClientView& other = wait_for("b");
  CHECK(client.is_waiting());
  pass(1s);
  CHECK(builds[0].was_killed);
  CHECK(client.was_refused(Reason::build_failed));
  CHECK(client.refusal.message ==
        "the build took longer than build-time-limit, 100 s, and was stopped while running the "
        "pass slow");
  CHECK(client.refusal.fallback_executable.empty());
  REQUIRE(builds.size() == 2);
  succeed(builds[1]);
  CHECK(other.has_image());
  finish_background_work();
  CHECK(list_folder(path("cache/work")).empty());
}

TEST_CASE_METHOD(TestDaemon, "a build that hangs holds up the unawaited ones only for a time") {
  wait_for("hangs");
  launch("a");
  pass(29s);
  CHECK(builds.size() == 1);
  pass(1s);
  CHECK(builds.size() == 2);
}

TEST_CASE_METHOD(TestDaemon, "a result waits while another process has locked the index") {
  pass(1s);
  const ClientView& client = wait_for("a");
  cache::Database other(path("cache/index.sqlite"));
  std::optional<cache::Transaction> lock(other);
  succeed(builds.at(0));
  pass(10s);
  CHECK(client.is_waiting());
  SECTION("until the lock is released") {
    lock.reset();
    pass(1s);
    CHECK(client.has_image());
  }
  SECTION("up to the time limit") {
    pass(5min);
    CHECK(client.was_refused(Reason::busy));
  }
  CHECK(builds.size() == 1);
}

TEST_CASE_METHOD(TestDaemon, "a job's program gets a build when it runs again") {
  CHECK(ask("a", {.wants_prompt_answer = true, .in_job = true}).missed(Reason::rarely_run));
  CHECK(ask("a", {.wants_prompt_answer = true, .in_job = true}).missed(Reason::first_launch));
}

TEST_CASE_METHOD(TestDaemon,
                 "unused images slow down only the launches that do not wait, for an hour") {
  config().idle_exit = 0;
  for (int number = 0; number < 32; ++number) {
    REQUIRE(launch(std::to_string(number)).missed(Reason::first_launch));
    pass(1s);
    succeed(builds.at(number));
  }
  CHECK(launch("a").missed(Reason::rarely_run));
  build_image_of("b");
  pass(1h);
  CHECK(launch("c").missed(Reason::first_launch));
}

}  // namespace
}  // namespace omos::daemon
