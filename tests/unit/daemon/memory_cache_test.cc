// Which entries and regions stay in memory.
#include "server/daemon/memory_cache.h"

#include <catch2/catch_test_macros.hpp>

#include "tests/unit/daemon/test_daemon.h"

namespace omos::daemon {
namespace {

struct SomeEntries {
  MemoryCache memory_cache;

  // With one region, which is a copy in memory if it has `memory_bytes`.
  LoadedEntryPtr add(const std::string& file, const std::string& digest, uint64_t memory_bytes) {
    LoadedEntryPtr loaded =
        memory_cache.add({.launch = {file}, .refusal = cache::RecordedRefusal()});
    cache::OpenRegion region = cache::seal_in_memory("region", digest);
    region.memory_bytes = memory_bytes;
    loaded->regions = {memory_cache.share(digest, std::move(region))};
    return loaded;
  }
};

TEST_CASE_METHOD(SomeEntries, "over the memory budget, the least recently used copies go") {
  const LoadedEntryPtr on_disk = add("/on-disk", "0", 0);
  const LoadedEntryPtr a = add("/a", "1", 100);
  const LoadedEntryPtr b = add("/b", "2", 100);
  const LoadedEntryPtr c = add("/c", "3", 100);
  memory_cache.find(a->entry.key());
  memory_cache.close_regions(200, nullptr);
  CHECK(b->regions.empty());
  CHECK(memory_cache.memory_bytes() == 200);
  memory_cache.close_regions(0, c.get());
  CHECK(a->regions.empty());
  CHECK(c->regions.size() == 1);
  CHECK(on_disk->regions.size() == 1);
}

TEST_CASE_METHOD(SomeEntries, "a shared region counts once, and stays until its last user goes") {
  add("/a", "shared", 100);
  add("/b", "shared", 100);
  CHECK(memory_cache.memory_bytes() == 100);
  memory_cache.drop_oldest();
  CHECK(memory_cache.open_region("shared"));
  memory_cache.drop_oldest();
  CHECK_FALSE(memory_cache.open_region("shared"));
  CHECK(memory_cache.memory_bytes() == 0);
}

TEST_CASE_METHOD(TestDaemon,
                 "an entry that leaves memory comes back from the index, with its hits") {
  build_image_of("a");
  const LaunchSettings first = builds.at(0).task.launch;
  cache_manager().find(first)->entry.hits = 7;
  cache_manager().find(first)->use_unsaved = true;
  MemoryCache& memory_cache = cache_manager().memory_cache();
  memory_cache.add({.launch = {"/large"},
                    .manifest = std::string(24 << 20, 'm'),
                    .refusal = cache::RecordedRefusal()});
  build_image_of("b");
  CHECK(memory_cache.entries().size() == 1);
  CHECK(launch("a").has_image());
  CHECK(cache_manager().find(first)->entry.hits == 7);
}

}  // namespace
}  // namespace omos::daemon
