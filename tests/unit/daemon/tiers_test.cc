// When a quick image is built, and how the full one replaces it.
#include "tests/unit/daemon/test_daemon.h"

namespace omos::daemon {
namespace {

class Tiers : public TestDaemon {
 public:
  void succeed_quickly(FakeBuild& build) {
    REQUIRE(build.task.may_be_quick);
    build.is_quick = true;
    build.inputs.at(0).settled = true;
    succeed(build);
  }
  void build_quick_image_of(const std::string& name) {
    const ClientView& client = wait_for(name);
    succeed_quickly(builds.back());
    REQUIRE(client.is_quick);
  }
  FakeBuild& start_upgrade_of(const std::string& name) {
    build_quick_image_of(name);
    REQUIRE(launch(name).is_quick);
    pass(50ms);
    REQUIRE_FALSE(builds.back().task.may_be_quick);
    return builds.back();
  }
  void launch_in_job(const std::string& name) {
    ask(name, {.wants_prompt_answer = true, .in_job = true});
  }
  const ClientView& ask_for_full(const std::string& name) {
    return ask(name, {.waits = true, .needs_full_image = true});
  }
};

TEST_CASE_METHOD(Tiers, "a quick image is upgraded on idle time, once it is in use") {
  build_quick_image_of("a");
  pass(1min);
  CHECK(builds.size() == 1);
  CHECK(launch("a").is_quick);
  CHECK(launch("a").is_quick);
  pass(50ms);
  REQUIRE(builds.size() == 2);
  CHECK(builds[1].task.low_priority);
  CHECK_FALSE(builds[1].task.hurries);
  succeed(builds[1]);
  const ClientView& client = launch("a");
  CHECK((client.has_image() && !client.is_quick));
  pass(1min);
  CHECK(builds.size() == 2);
  CHECK(counts().completed == 1);
}

TEST_CASE_METHOD(Tiers, "the quick image is served until the full one's regions are open") {
  succeed(start_upgrade_of("a"), 1 << 20);
  CHECK(launch("a").is_quick);
  const ClientView& full = ask_for_full("a");
  CHECK(full.is_waiting());
  SECTION("and then no more") {
    finish_background_work();
    CHECK((full.has_image() && !full.is_quick));
    CHECK_FALSE(launch("a").is_quick);
    pass(1min);
    CHECK(builds.size() == 2);
  }
  SECTION("unless its input changes") {
    write("a", "another");
    CHECK(launch("a").missed(Reason::stale));
  }
}

TEST_CASE_METHOD(Tiers, "whoever needs the full image waits for it") {
  SECTION("from an empty cache") {
    ask_for_full("a");
    CHECK_FALSE(builds.at(0).task.may_be_quick);
  }
  SECTION("behind a quick build, which serves launches meanwhile") {
    const ClientView& launched = wait_for("a");
    const ClientView& client = ask_for_full("a");
    succeed_quickly(builds.at(0));
    CHECK(launched.is_quick);
    CHECK(client.is_waiting());
    CHECK_FALSE(builds.at(1).task.low_priority);
    succeed(builds[1]);
    CHECK((client.has_image() && !client.is_quick));
  }
}

TEST_CASE_METHOD(Tiers, "a failed upgrade leaves the quick image, and is tried again later") {
  refuse(start_upgrade_of("a"), Reason::build_failed);
  CHECK(launch("a").is_quick);
  pass(500ms);
  CHECK(builds.size() == 2);
  pass(1s);
  CHECK(launch("a").is_quick);
  pass(50ms);
  CHECK(builds.size() == 3);
}

TEST_CASE_METHOD(Tiers, "an upgrade gives way to a quick build when the input changes") {
  const FakeBuild& upgrade = start_upgrade_of("a");
  write("a", "another");
  const ClientView& client = wait_for("a");
  CHECK(upgrade.was_killed);
  succeed_quickly(builds.at(2));
  CHECK(client.is_quick);
  pass(50ms);
  CHECK_FALSE(builds.at(3).task.may_be_quick);
}

TEST_CASE_METHOD(Tiers, "a launch's build neither waits for an upgrade nor starts over") {
  config().max_builds = 1;
  start_upgrade_of("a");
  launch("b");
  pass(50ms);
  REQUIRE(builds.size() == 3);
  CHECK(builds[2].task.hurries);
  builds[2].is_brief = true;
  pass(1s);
  wait_for("b");
  CHECK_FALSE(builds[2].was_killed);
}

TEST_CASE_METHOD(Tiers, "a job's program is in use already, also for a daemon that winds down") {
  config().max_builds = 2;
  for (const char* name : {"running", "running", "queued", "queued"}) launch_in_job(name);
  REQUIRE(builds.size() == 1);
  daemon->provider.builds().wind_down();
  CHECK_FALSE(builds.at(1).task.may_be_quick);
  succeed_quickly(builds[0]);
  pass(50ms);
  CHECK(builds.at(2).task.launch.file == path("running"));
  CHECK_FALSE(builds[2].task.may_be_quick);
  CHECK_FALSE(builds[2].task.low_priority);
}

TEST_CASE_METHOD(Tiers, "the program that has missed most often is built first, before upgrades") {
  for (const char* name : {"a", "a", "b", "b", "c", "c", "c"}) launch_in_job(name);
  for (size_t index = 0; index < 3; ++index) succeed_quickly(builds.at(index));
  CHECK(builds[1].task.launch.file == path("c"));
  CHECK(builds[2].task.launch.file == path("b"));
}

}  // namespace
}  // namespace omos::daemon
