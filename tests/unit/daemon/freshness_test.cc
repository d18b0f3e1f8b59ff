// No launch gets an image of an old file, and none that can fall back waits long to learn that.
#include "base/digest.h"
#include "tests/unit/daemon/test_daemon.h"

namespace omos::daemon {
namespace {

WorkerExit input_changed(const FakeBuild& build) {
  return {TaskResult{.changed_input = build.task.launch.file}};
}

TEST_CASE_METHOD(TestDaemon,
                 "a changed input is a miss, and the launch that waits gets a new image") {
  build_image_of("a");
  write("a", "b");
  const ClientView& hurried = launch("a");
  CHECK(hurried.missed(Reason::stale));
  CHECK(hurried.refusal.message == path("a") + " has changed");
  build_image_of("a");
  CHECK(launch("a").built_from == digest_of("b"));
}

TEST_CASE_METHOD(TestDaemon,
                 "a launch that joins a build does not get what that build read earlier") {
  const ClientView& early = wait_for("a");
  write("a", "new");
  const ClientView& late = wait_for("a");
  succeed(builds.at(0));
  CHECK(early.built_from == digest_of("a"));
  CHECK(late.is_waiting());
  succeed(builds.at(1));
  CHECK(late.built_from == digest_of("new"));
}

TEST_CASE_METHOD(TestDaemon, "a build during which an input changed is repeated") {
  SECTION("three times if nobody waits") {
    launch("a");
    for (size_t attempt = 0; attempt < 3; ++attempt) {
      pass(1s);
      end(builds.at(attempt), input_changed(builds.at(attempt)));
    }
    pass(1min);
    CHECK(builds.size() == 3);
  }
  SECTION("forty times for a launch that waits") {
    const ClientView& client = wait_for("a");
    for (size_t attempt = 0; attempt < 40; ++attempt) {
      REQUIRE(client.is_waiting());
      end(builds.at(attempt), input_changed(builds.at(attempt)));
    }
    CHECK(client.was_refused(Reason::stale));
    CHECK(client.refusal.message == path("a") + " keeps changing");
  }
  CHECK(counts().completed == 0);
}

TEST_CASE_METHOD(TestDaemon,
                 "while a large file is compared, only a launch that waits does so for long") {
  const std::string large(2 * cache::max_quick_check_bytes, 'x');
  write("a", large);
  wait_for("a");
  builds.at(0).inputs[0].traits.hides_writes = false;  // in case the scratch folder is on tmpfs
  succeed(builds[0]);
  write("a", large);
  const ClientView& first = launch("a");
  const ClientView& patient = wait_for("a");
  pass(79ms);
  const ClientView& second = launch("a");
  CHECK(first.is_waiting());
  pass(1ms);
  CHECK(first.missed(Reason::busy));
  CHECK(second.is_waiting());
  pass(79ms);
  CHECK(second.missed(Reason::busy));
  CHECK(patient.is_waiting());
  pass(1s);
  for (int check = 0; check < 2; ++check) finish_background_work();  // the first began too early
  CHECK(patient.has_image());
  CHECK(builds.size() == 1);
}

TEST_CASE_METHOD(TestDaemon, "a rebuild follows two seconds after the last change to an input") {
  config().rebuild_on_change = 1;
  build_image_of("a");
  pass(1s);
  launch("a");
  pass(2s);
  for (const char* content : {"one", "two"}) {
    write("a", content);
    pass(0s);
    pass(1900ms);
    CHECK(daemon->provider.builds().queued() == 0);
  }
  pass(100ms);
  pass(1s);
  succeed(builds.at(1));
  CHECK(launch("a").built_from == digest_of("two"));
}

}  // namespace
}  // namespace omos::daemon
