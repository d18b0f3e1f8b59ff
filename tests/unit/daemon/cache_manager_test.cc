// What the daemon does when its cache is old, too large, damaged or unusable.
#include <catch2/generators/catch_generators.hpp>

#include "cache/location.h"
#include "tests/unit/daemon/test_daemon.h"

namespace omos::daemon {
namespace {

Error system_failure(int error_number) { return {Status::failed, "it failed", error_number}; }

TEST_CASE_METHOD(TestDaemon, "only images with fixed addresses go after rerandomize-after") {
  config().idle_exit = 0;
  config().rerandomize_after = 86400;
  build_image_of("sliding");
  builds_fixed_images = true;
  build_image_of("a");
  pass(23h);
  CHECK(launch("a").has_image());
  const ClientView& client = wait_for("b");
  SECTION("with any build that used them") {
    config().build_time_limit = 86400;
    pass(1h);
    CHECK(launch("a").missed(Reason::first_launch));
    CHECK(launch("sliding").has_image());
    succeed(builds.at(2));
    CHECK(client.is_waiting());
    CHECK(counts().discarded == 1);
  }
  SECTION("unless that is 0") {
    config().rerandomize_after = 0;
    pass(1000h);
    CHECK(launch("a").has_image());
  }
}

TEST_CASE_METHOD(TestDaemon, "an image that was evicted for room is not built again for a minute") {
  config().disk_budget = 1;
  build_image_of("a");
  build_image_of("b");
  pass(59s);
  CHECK(launch("b").has_image());
  CHECK(launch("a").missed(Reason::over_budget));
  pass(1s);
  CHECK(launch("a").missed(Reason::first_launch));
}

TEST_CASE_METHOD(TestDaemon, "the spare folder stands in until the cache's own can be made") {
  write("cache", "a file in its place");
  build_image_of("a");
  pass(1s);
  CHECK(is_on_spare_folder());
  CHECK_THAT(cache_manager().problem(), ContainsSubstring(path("cache")));
  REQUIRE(::unlink(path("cache").c_str()) == 0);
  pass(1s);
  CHECK_FALSE(is_on_spare_folder());
  CHECK(cache_manager().problem().empty());
  CHECK_FALSE(exists(path("socket.spare-cache")));
}

TEST_CASE_METHOD(
    TestDaemon,
    "a folder in which a write failed is tried again after ten minutes, and has its images") {
  build_image_of("a");
  CHECK(cache_manager().recover(system_failure(GENERATE(ENOSPC, EDQUOT, EROFS, EIO))));
  CHECK(is_on_spare_folder());
  pass(10min);
  CHECK_FALSE(is_on_spare_folder());
  CHECK(launch("a").has_image());
}

TEST_CASE_METHOD(TestDaemon,
                 "an error that is not the folder's fault leaves the cache where it is") {
  build_image_of("a");
  SECTION("a lock may go") { CHECK(cache_manager().recover(cache::BusyIndex())); }
  SECTION("descriptors can be freed, once") {
    CHECK(cache_manager().recover(system_failure(EMFILE)));
    CHECK_FALSE(cache_manager().recover(system_failure(EMFILE)));
  }
  SECTION("without a known cause nothing helps") {
    CHECK_FALSE(cache_manager().recover(Error(Status::failed, "No space left on device")));
  }
  CHECK_FALSE(is_on_spare_folder());
  CHECK(launch("a").has_image());
}

TEST_CASE_METHOD(TestDaemon,
                 "a daemon that is out of descriptors gives up neither its folder nor an image") {
  SECTION("when it opens the cache") { write("a", "a"); }
  SECTION("when it opens a region") {
    wait_for("a");
    builds.at(0).inputs[0].settled = true;
    builds[0].inputs[0].traits = {};
    succeed(builds[0]);
    cache_manager().memory_cache().close_all_regions();
  }
  {
    const NoDescriptors shortage;
    CHECK(wait_for("a").was_refused(Reason::cache_unusable));
  }
  CHECK_FALSE(is_on_spare_folder());
  CHECK(cache_manager().evictions() == 0);
  CHECK(launch("a").has_image() == !builds.empty());
}

TEST_CASE_METHOD(TestDaemon, "a damaged region costs its image") {
  build_image_of("a");
  build_image_of("b");
  const LoadedEntryPtr loaded = cache_manager().find(builds.at(0).task.launch);
  loaded->close_regions();
  const std::string region =
      cache_manager().store().region_path(loaded->entry.regions.at(0).digest);
  SECTION("changed") { replace_file(region, std::string(100, 'x')); }
  SECTION("deleted") { REQUIRE(::unlink(region.c_str()) == 0); }
  CHECK(launch("a").refusal.message == region + " has changed");
  CHECK(launch("b").has_image());
  build_image_of("a");
}

TEST_CASE_METHOD(TestDaemon, "a build whose cache was deleted meanwhile is repeated") {
  const ClientView& client = wait_for("a");
  remove_tree(path("cache"));
  succeed(builds.at(0));
  CHECK(client.is_waiting());
  succeed(builds.at(1));
  CHECK(client.has_image());
  CHECK_FALSE(is_on_spare_folder());
}

}  // namespace
}  // namespace omos::daemon
