// Which failed builds are repeated, remembered or cached.
#include <sys/wait.h>

#include <catch2/generators/catch_generators.hpp>
#include <csignal>

#include "tests/unit/daemon/test_daemon.h"

namespace omos::daemon {
namespace {

TEST_CASE_METHOD(TestDaemon,
                 "a worker that crashes or exits is not started again, and its stage is named") {
  const auto [status, words] = GENERATE(
      table<int, const char*>({{SIGSEGV, "ended: Segmentation fault"},
                               {W_EXITCODE(0, 0), "exited with status 0"},
                               {W_EXITCODE(out_of_memory_status, 0), "build-memory-limit"}}));
  const ClientView& client = wait_for("a");
  const ClientView& other = wait_for("b");
  builds.at(0).report_stage("running the pass bad");
  end(builds[0], {.wait_status = status});
  pass(1min);
  CHECK(client.was_refused(Reason::build_failed));
  CHECK_THAT(client.refusal.message,
             ContainsSubstring(words) && ContainsSubstring("while running the pass bad"));
  CHECK(client.refusal.fallback_executable.empty());
  REQUIRE(builds.size() == 2);
  succeed(builds[1]);
  CHECK(other.has_image());
}

TEST_CASE_METHOD(TestDaemon, "a worker that is killed gets three tries") {
  const ClientView& client = wait_for("a");
  end(builds.at(0), {.wait_status = SIGKILL});
  end(builds.at(1), {.wait_status = SIGTERM});
  CHECK(client.is_waiting());
  end(builds.at(2), {.wait_status = SIGKILL});
  pass(1min);
  CHECK(client.was_refused(Reason::build_failed));
  CHECK(builds.size() == 3);
}

TEST_CASE_METHOD(
    TestDaemon, "each failure doubles the pause for launches that do not wait, up to 512 seconds") {
  config().idle_exit = 0;
  for (const int seconds : {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 512}) {
    wait_for("a");
    refuse(builds.back(), Reason::build_failed);
    pass(seconds * 1s - 1ms);
    CHECK(launch("a").missed(Reason::build_failed));
    pass(1ms);
    CHECK_FALSE(launch("a").missed(Reason::build_failed));
  }
}

TEST_CASE_METHOD(TestDaemon, "the pause after a failure ends early") {
  wait_for("a");
  refuse(builds.at(0), Reason::build_failed);
  SECTION("when an input changes") {
    write("a", "corrected");
    CHECK(launch("a").missed(Reason::first_launch));
  }
  SECTION("for a launch that waits") {
    build_image_of("a");
    CHECK(launch("a").has_image());
  }
}

TEST_CASE_METHOD(TestDaemon,
                 "a launch that came after a failing build began gets a build of its own") {
  const ClientView& early = wait_for("a");
  const ClientView& late = wait_for("a");
  refuse(builds.at(0), Reason::build_failed);
  CHECK(early.was_refused(Reason::build_failed));
  succeed(builds.at(1));
  CHECK(late.has_image());
}

TEST_CASE_METHOD(TestDaemon, "a refusal that lies with the input is cached") {
  wait_for("a");
  refuse(builds.at(0), Reason::privileged);
  pass(10min);
  CHECK(wait_for("a").was_refused(Reason::privileged));
  CHECK(builds.size() == 1);
}

TEST_CASE_METHOD(
    TestDaemon,
    "a worker that finds the disk full is repeated in the spare folder, and only there") {
  const ClientView& client = wait_for("a");
  refuse(builds.at(0), Reason::cache_unusable, ENOSPC);
  CHECK(is_on_spare_folder());
  CHECK_THAT(builds.at(1).task.work_folder, ContainsSubstring("spare-cache"));
  SECTION("which has room") {
    succeed(builds[1]);
    CHECK(client.has_image());
  }
  SECTION("which is full too") {
    refuse(builds[1], Reason::cache_unusable, ENOSPC);
    CHECK(client.was_refused(Reason::cache_unusable));
  }
  pass(1s);
  CHECK(builds.size() == 2);
}

TEST_CASE_METHOD(
    TestDaemon,
    "a worker's error that no other folder would cure is reported at once, whatever its words") {
  const ClientView& client = wait_for("a");
  refuse(builds.at(0), Reason::cache_unusable, GENERATE(0, EMFILE, ENOMEM, EFBIG));
  pass(1s);
  CHECK(client.was_refused(Reason::cache_unusable));
  CHECK_FALSE(is_on_spare_folder());
  CHECK(builds.size() == 1);
}

TEST_CASE_METHOD(TestDaemon,
                 "a result whose regions keep vanishing gets three tries, in the same folder") {
  const ClientView& client = wait_for("a");
  const cache::Entry entry{.launch = builds.at(0).task.launch, .regions = {{"absent"}}};
  for (size_t attempt = 0; attempt < 3; ++attempt) end(builds.at(attempt), {TaskResult{entry}});
  pass(1s);
  CHECK(client.was_refused(Reason::cache_unusable));
  CHECK_FALSE(is_on_spare_folder());
  CHECK(builds.size() == 3);
}

}  // namespace
}  // namespace omos::daemon
