// The cache's freshness rules, store and regions, and the daemon's configuration file.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <random>
#include <set>

#include "base/digest.h"
#include "cache/faults.h"
#include "cache/link_walker.h"
#include "cache/regions.h"
#include "cache/store.h"
#include "server/daemon/config/config.h"

namespace omos::cache {
namespace {

struct Scratch {
  ScratchFolder folder;

  std::string path(const std::string& name) const { return path_from(folder.path(), name); }
  std::string write(const std::string& name, std::string_view content) const {
    make_folders(folder_of(path(name)));
    write_all(open_file(path(name), O_WRONLY | O_CREAT | O_TRUNC).get(), content, name);
    return path(name);
  }
};

// As a build would, once the files are old enough for this file system's clock.
std::vector<Dependency> record(InputKind kind, const std::vector<std::string>& paths,
                               const std::vector<Dependency>& earlier = {}) {
  for (int attempt = 0; attempt < 100; ++attempt) {
    const int64_t began = await_clock_tick(wall_clock_ns());
    InputLog log;
    for (const std::string& path : paths) log.note(kind, path);
    RecordedInputs recorded = record_inputs(log.all(), began, earlier);
    if (recorded.changed_input.empty()) return std::move(recorded.dependencies);
  }
  FAIL("the inputs never settle");
  return {};
}

// As a launch would.
std::string changed_input(std::vector<Dependency>& dependencies) {
  const QuickCheck quick_check = check_quickly(dependencies);
  return quick_check.unsure ? compare_contents(dependencies) : quick_check.changed_input;
}

Entry publish(Store& store, const std::string& file, const std::vector<std::string>& contents,
              Entry entry = {}) {
  static int64_t clock = 0;
  const auto work = store.new_work_folder();
  entry.launch.file = file;
  entry.used_ns = ++clock;
  for (const std::string& content : contents) {
    entry.regions.push_back({digest_of(content), content.size()});
    replace_file(path_from(work->path(), digest_of(content)), content);
  }
  store.publish(entry, "{}", work->path());
  return entry;
}

const Store::Keep keep_none = [](const EntryHeading&) { return false; };

TEST_CASE_METHOD(Scratch, "other bytes of equal size and mtime are a change") {
  const std::string file = write("library", "one");
  std::vector<Dependency> dependencies = record(InputKind::content, {file});
  dependencies[0].settled = true;
  CHECK(check_quickly(dependencies).fresh());

  struct stat before{};
  REQUIRE(::stat(file.c_str(), &before) == 0);
  write("library", "two");
  const timespec times[] = {before.st_atim, before.st_mtim};
  REQUIRE(::utimensat(AT_FDCWD, file.c_str(), times, 0) == 0);
  CHECK(changed_input(dependencies) == file);
}

TEST_CASE_METHOD(Scratch, "a stamp that has not settled is not believed") {
  const std::string file = write("library", "one");
  std::vector<Dependency> dependencies = record(InputKind::content, {file});
  write("library", "two");
  dependencies[0].stamp = stamp_of(file);  // as if the clock had not ticked
  dependencies[0].settled = false;
  CHECK(changed_input(dependencies) == file);
}

TEST_CASE_METHOD(Scratch,
                 "the same bytes in a new inode are stamped anew; another mode is a change") {
  const std::string file = write("library", "one");
  std::vector<Dependency> dependencies = record(InputKind::content, {file});
  replace_file(file, "one");
  CHECK(changed_input(dependencies).empty());
  CHECK(dependencies[0].stamp == stamp_of(file));
  REQUIRE(::chmod(file.c_str(), 04700) == 0);
  CHECK(changed_input(dependencies) == file);
}

TEST_CASE_METHOD(Scratch, "two names of one file that become two files are a change") {
  const std::string file = write("a", "one");
  REQUIRE(::symlink("a", path("b").c_str()) == 0);
  std::vector<Dependency> dependencies = record(InputKind::content, {file, path("b")});
  replace_file(path("b"), "one");
  CHECK(changed_input(dependencies) == path("b"));
}

TEST_CASE_METHOD(Scratch, "a file that changes during the build is reported") {
  const std::string file = write("library", "one");
  const int64_t began = await_clock_tick(wall_clock_ns());
  InputLog log;
  SECTION("after it was noted") {
    log.note(InputKind::content, file);
    write("library", "two");
  }
  SECTION("just before, when a second write might not show") {
    write("library", "two");
    log.note(InputKind::content, file);
  }
  CHECK(record_inputs(log.all(), began).changed_input == file);
}

TEST_CASE_METHOD(Scratch, "a rebuild hashes a file again unless its settled stamp still holds") {
  const std::string file = write("library", "one");
  std::vector<Dependency> earlier = record(InputKind::content, {file});
  const auto fingerprint_now = [&] {
    return record(InputKind::content, {file}, earlier)[0].fingerprint;
  };
  earlier[0].fingerprint = "remembered";
  earlier[0].settled = false;
  CHECK(fingerprint_now() == digest_of(std::string_view("one")));
  earlier[0].settled = true;
  CHECK(fingerprint_now() == "remembered");
  write("library", "two");
  CHECK(fingerprint_now() == digest_of(std::string_view("two")));
}

TEST_CASE_METHOD(Scratch, "a folder's names and a link's target count") {
  write("folder/a", "");
  std::vector<Dependency> names = record(InputKind::content, {path("folder")});
  write("folder/a", "other bytes");
  CHECK(changed_input(names).empty());
  REQUIRE(::link(path("folder/a").c_str(), path("folder/b").c_str()) == 0);
  CHECK(changed_input(names) == path("folder"));

  REQUIRE(::symlink("folder/a", path("link").c_str()) == 0);
  std::vector<Dependency> location = record(InputKind::location, {path("link")});
  CHECK(changed_input(location).empty());
  REQUIRE(::unlink(path("link").c_str()) == 0);
  REQUIRE(::symlink("folder/b", path("link").c_str()) == 0);
  CHECK(changed_input(location) == path("link"));
}

TEST_CASE_METHOD(Scratch, "the link walker agrees with realpath") {
  write("a/b/file", "text");
  for (const auto& [link, target] :
       {std::pair{"up", "a/b"}, {"a/name", "b/file"}, {"a/dangling", "none"}, {"loop", "loop"}})
    REQUIRE(::symlink(target, path(link).c_str()) == 0);
  LinkWalker walker;
  for (const char* name : {"a/b/file", "up/file", "up/../name", "a//b/./file", "up/", "a/name",
                           "a/dangling", "loop", "loop/x", "a/none", "a/b/file/x"}) {
    CAPTURE(name);
    const Walk walk = walker.walk(path(name));
    CHECK(walk.real_path == (exists(path(name)) ? real_path(path(name)) : ""));
    CHECK_FALSE(walk.enters_proc);
  }
  REQUIRE(::symlink("/proc/self/cwd", path("here").c_str()) == 0);
  CHECK(walker.walk(path("here/absent")).enters_proc);
}

TEST_CASE_METHOD(Scratch, "one absent folder guards the paths below it, and hides no change") {
  std::vector<Dependency> dependencies =
      record(InputKind::presence, {path("lib/tls/a.so"), path("lib/tls/b.so"), path("lib/a.so")});
  const auto checks = [&] {
    return std::count_if(dependencies.begin(), dependencies.end(),
                         [](const Dependency& d) { return d.role != Dependency::Role::covered; });
  };
  CHECK(checks() == 1);
  write("lib/unrelated", "");
  CHECK(changed_input(dependencies).empty());
  CHECK(checks() == 2);
  write("lib/tls/b.so", "");
  CHECK(changed_input(dependencies) == path("lib/tls/b.so"));
}

TEST_CASE("different settings have different keys") {
  const std::vector<LaunchSettings> launches = {{"/a", "/w"},
                                                {"/a", "/w", {"A=1"}},
                                                {"/a", "/w", {"A=1", "B=2"}},
                                                {"/a", "/w", {"B=2", "A=1"}},
                                                {"/a", "/w", {"A=1B=2"}},
                                                {"/a", "/w", {"/w"}},
                                                {"/a", "/w", {}, 1},
                                                {"/aA=1", "/w"}};
  std::set<std::string> keys;
  for (const LaunchSettings& launch : launches)
    for (const KeyScope scope : {KeyScope::any_folder, KeyScope::this_folder})
      keys.insert(key_of(launch, scope));
  CHECK(keys.size() == 2 * launches.size());
  CHECK(key_of({"/a", "/w"}, KeyScope::any_folder) == key_of({"/a", "/x"}, KeyScope::any_folder));
  CHECK(tidy_path("//a/././b/..//.c") == "/a/b/../.c");
}

TEST_CASE_METHOD(Scratch, "an entry comes back as it was stored, on its own platform only") {
  Entry full{{"", "/w", {"A=\xff"}, 7},
             true,
             record(InputKind::content, {write("input", "x")}),
             std::string("m\0m", 3)};
  full.identities = {{"/l", 1, 2, 3}};
  full.refusal = {Reason::sanitizer, Status::not_found, "why", "/e", "e"};
  full.warnings = {"careful"};
  {
    Store store(path("cache"), "here");
    full = publish(store, "/it's'); DROP TABLE entries; --\n", {"region"}, full);
  }
  CHECK_FALSE(Store(path("cache"), "elsewhere").find(full.key()));
  const std::optional<Entry> found = Store(path("cache"), "here").find(full.key());
  REQUIRE(found);
  CHECK(encode_entry(*found) == encode_entry(full));
  CHECK(found->dependencies == full.dependencies);
  CHECK(found->manifest == full.manifest);
  CHECK(found->refusal->fallback_name == "e");
}

TEST_CASE_METHOD(Scratch, "damage to the index is detected") {
  std::string key;
  {
    Store store(path("cache"), "");
    key = publish(store, "/program", {"region"}).key();
  }
  const std::string index = path("cache/index.sqlite");
  SECTION("no database") { write("cache/index.sqlite", std::string(8192, 'x')); }
  SECTION("another schema") { Database(index).run_script("PRAGMA user_version = 99"); }
  SECTION("a changed record") {
    Database database(index);
    Statement row = database.query("SELECT record FROM records");
    REQUIRE(row.step());
    database.run("UPDATE records SET record = ?",
                 row.text(0) + "\x60\x01");  // still a valid message
  }
  Store store(path("cache"), "");
  CHECK_FALSE(store.find(key));
  publish(store, "/program", {"region"});
  CHECK(store.find(key));
}

TEST_CASE_METHOD(Scratch, "eviction takes the least recently used, and spares what is kept") {
  Store store(path("cache"), "");
  std::vector<Entry> entries;
  for (const char name : {'a', 'b', 'c', 'd'})
    entries.push_back(publish(store, {'/', name}, {std::string(10000, name), "shared"}));
  entries[1].used_ns = INT64_MAX;
  store.index().save_use(entries[1]);
  const auto evicted =
      store.trim(35000, [](const EntryHeading& heading) { return heading.file == "/a"; });
  CHECK(evicted == std::vector{entries[2].id});
  CHECK(store.bytes() <= 35000);
  CHECK(exists(store.region_path(digest_of("shared"))));
}

TEST_CASE_METHOD(Scratch, "after any operations, the region files are just those in use") {
  Store store(path("cache"), "");
  std::mt19937 random(1);
  const auto any = [&](const char* prefix) { return prefix + std::to_string(random() % 8); };
  for (int step = 0; step < 200; ++step) {
    if (random() % 4 != 0)
      publish(store, any("/"), {any("code"), any("data")});
    else if (random() % 2 != 0)
      store.remove({store.index().id_of(Entry{{any("/")}}.key())});
    else
      store.trim(random() % 1000, keep_none);
    std::set<std::string> used;
    for (const EntryHeading& heading : store.index().headings()) {
      const Entry entry = store.index().entry(heading.id).value();
      for (const RegionName& region : entry.regions) used.insert(region.digest);
    }
    REQUIRE(list_folder(path("cache/regions")) == std::vector(used.begin(), used.end()));
  }
}

TEST_CASE_METHOD(Scratch, "derived files stay while an entry uses them or a build locks them") {
  Store store(path("cache"), "");
  const std::string used = write("cache/state/derived/" + digest_of("used"), "x");
  const std::string unused = write("cache/state/derived/" + digest_of("unused"), "x");
  publish(store, "/program", {}, {.derived_files = {"derived/" + name_of(used)}});
  const FileStamp last_trim = store.derived().last_trim();
  Fd lock = store.derived().lock_against_trimming();
  store.trim_derived(0);
  CHECK(exists(unused));
  CHECK(store.derived().last_trim() == last_trim);
  lock.reset();
  store.trim_derived(0);
  CHECK_FALSE(exists(unused));
  CHECK(store.derived().last_trim() != last_trim);
  CHECK(exists(used));
}

TEST_CASE_METHOD(Scratch, "a locked index is busy, and can still be opened and read") {
  Store store(path("cache"), "");
  const std::string key = publish(store, "/program", {"region"}).key();
  CHECK_FALSE(store.index().is_locked());
  Database other(path("cache/index.sqlite"));
  const Transaction lock(other);
  CHECK(store.index().is_locked());
  CHECK(Store(path("cache"), "").find(key));
  CHECK_THROWS_AS(store.remove({}), BusyIndex);
}

TEST_CASE_METHOD(Scratch, "a region is served only whole, and read-only") {
  const std::string content(2 * huge_page_size + 5, 'r');
  const RegionName name{digest_of(content), content.size(), true};
  const std::string file = write("region", content);
  RegionOpener opener;
  const OpenRegion region = opener.open(file, name, "", false);
  CHECK(region.intact());
  CHECK(::write(region.fd.get(), "x", 1) < 0);
  await_clock_tick(wall_clock_ns());

  SECTION("cut short") { REQUIRE(::truncate(file.c_str(), huge_page_size) == 0); }
  SECTION("overwritten") { write_all(open_file(file, O_WRONLY).get(), "x", file); }
  SECTION("deleted") { REQUIRE(::unlink(file.c_str()) == 0); }
  if (region.memory_bytes == 0) CHECK_FALSE(region.intact());
  CHECK_THROWS_AS(opener.open(file, name, seal_of(region.stamp), true), DamagedRegion);
}

TEST_CASE_METHOD(Scratch, "the index's errors carry their errno") {
  Database database(path("index"));
  const auto fault_from = [&](const char* sql) {
    try {
      database.run_script(sql);
    } catch (const Error& error) {
      return std::pair(fault_of(error), error.number());
    }
    return std::pair(CacheFault::other, 0);
  };
  CHECK(fault_from("PRAGMA max_page_count = 1; CREATE TABLE t (a)") ==
        std::pair(CacheFault::unusable_folder, ENOSPC));
  CHECK(fault_from("PRAGMA query_only = 1; CREATE TABLE t (a)") ==
        std::pair(CacheFault::unusable_folder, EROFS));
  CHECK(fault_from("SELECT * FROM absent").first == CacheFault::damaged_index);
}

TEST_CASE_METHOD(Scratch, "a stamp settles with age") {
  FakeClock clock;
  std::vector<Dependency> dependencies = record(InputKind::content, {write("library", "one")});
  dependencies[0].settled = false;
  clock.advance(std::chrono::seconds(3));
  CHECK(check_quickly(dependencies).unsure);
  CHECK(compare_contents(dependencies).empty());
  CHECK(check_quickly(dependencies).fresh());
}

TEST_CASE_METHOD(Scratch, "a configuration file's mistakes cost only their own lines") {
  const std::string file =
      write("config",
            "\xef\xbb\xbf# sizes\r\ndisk-budget = 3 GiB  # plenty\r\nIdle_Exit\xc2\xa0=2h\r\n"
            "max-builds = 0\nlog-size = 1,5M\nmemory-budget = 99999999999T\n"
            "disc-budget = 1G\nnonsense\njob-threshold = 5\nrebuild-on-change = \"no\"");
  ::setenv("OMOS_CONFIG", file.c_str(), 1);
  ::setenv("OMOS_JOB_THRESHOLD", "7", 1);
  const Config config = load_config();
  ::unsetenv("OMOS_JOB_THRESHOLD");
  ::unsetenv("OMOS_CONFIG");
  CHECK(config.disk_budget == 3ULL << 30);
  CHECK(config.idle_exit == 7200);
  CHECK(config.rebuild_on_change == 0);
  CHECK(config.job_threshold == 7);
  CHECK(config.origins.at("idle-exit") == file + ":3");
  CHECK(config.origins.at("job-threshold") == "OMOS_JOB_THRESHOLD");
  CHECK(config.max_builds == Config().max_builds);
  CHECK(config.log_size == Config().log_size);
  CHECK(config.memory_budget == Config().memory_budget);
  REQUIRE(config.problems.size() == 5);
  CHECK(config.problems[0] == file + ":4: max-builds: must be at least 1");
}

}  // namespace
}  // namespace omos::cache
