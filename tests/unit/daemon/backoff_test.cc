// When the daemon builds for launches that do not wait, under a clock that the test sets.
#include "server/daemon/backoff.h"

#include <catch2/catch_test_macros.hpp>

namespace omos::daemon {
namespace {

using namespace std::chrono_literals;

struct Launcher {
  Backoff backoff;
  Clock::time_point now;

  // Whether the launch orders a build.
  bool launch(const std::string& key, const std::string& file = "/program") {
    return !backoff.why_not_build({.key = key, .file = file, .ids = {key}}, now);
  }
};

TEST_CASE_METHOD(Launcher, "keys that never recur stop getting builds, for a time") {
  int builds = 0;
  for (int number = 0; number < 1000; ++number) builds += launch(std::to_string(number));
  CHECK(builds == 8);
  CHECK(launch("999"));
  CHECK(launch("new", "/other"));
  now += 2h;
  CHECK(launch("later"));
}

TEST_CASE_METHOD(Launcher, "so do files that never recur") {
  int builds = 0;
  for (int number = 0; number < 1000; ++number)
    builds += launch(std::to_string(number), std::to_string(number));
  CHECK(builds == 32);
}

TEST_CASE_METHOD(Launcher, "so do keys that recur only until they get their image") {
  int builds = 0;
  for (int number = 0; number < 1000; ++number)
    for (int count = 0; count < 3; ++count)
      if (launch(std::to_string(number))) {
        ++builds;
        break;
      }
  CHECK(builds == 16);
}

TEST_CASE_METHOD(Launcher, "builds that are used cost later ones nothing") {
  for (int number = 0; number < 1000; ++number) {
    REQUIRE(launch(std::to_string(number)));
    backoff.note_use({std::to_string(number)});
  }
}

TEST_CASE_METHOD(Launcher, "each eviction doubles the pause before the next build") {
  for (const auto pause : {1min, 2min, 4min}) {
    backoff.note_eviction("key", now);
    now += pause - 1s;
    CHECK_FALSE(launch("key"));
    now += 1s;
    CHECK(launch("key"));
  }
  backoff.note_eviction("key", now);
  backoff.forget_evictions();
  CHECK(launch("key"));
}

}  // namespace
}  // namespace omos::daemon
