// The store of derived files, and the results that it remembers by what they read.
#include "cache/derivation.h"

#include <catch2/catch_test_macros.hpp>
#include <filesystem>

#include "cache/freshness.h"

namespace omos::cache {
namespace {

struct StoreInScratch {
  std::string write(const std::string& name, const std::string& text) const {
    std::string path = path_from(folder.path(), name);
    replace_file(path, text);
    await_clock_tick(stamp_of(path).changed_ns);
    return path;
  }

  // Returns the result's content, which is `fresh` unless one was remembered.
  std::string derive(const std::vector<Read>& reads, const std::string& fresh) {
    inputs = InputLog();
    Derivation derivation(store, DerivedKey("test").add("operand"), inputs);
    if (const auto known = derivation.find()) return read_file(known->file);
    derivation.begin();
    CHECK(derivation.save(reads, {store.add(fresh, "text")}));
    return fresh;
  }

  ScratchFolder folder;
  DerivedFiles store{folder.path() + "/derived"};
  InputLog inputs;
};

TEST_CASE("operands do not run together in a key") {
  const auto name = [](const auto&... operands) {
    return DerivedKey("test").add(operands...).file_name();
  };
  CHECK(name("ab", "c") == name("ab", "c"));
  CHECK(name("ab", "c") != name("a", "bc"));
  CHECK(name(1, 23) != name(12, 3));
}

TEST_CASE_METHOD(StoreInScratch, "equal content is one file, and a truncated one is replaced") {
  const std::string path = store.add("content", "text");
  const FileStamp stamp = stamp_of(path);
  CHECK(store.add("content", "text") == path);
  CHECK((stamp_of(path) == stamp));
  CHECK(store.add("another", "text") != path);
  replace_file(path, "");
  CHECK(read_file(store.add("content", "text")) == "content");
}

TEST_CASE_METHOD(StoreInScratch, "a damaged record is absent") {
  const DerivedKey key("test");
  CHECK(!store.find(key));
  store.save(key, "record");
  CHECK(store.find(key) == "record");
  const std::string path = path_from(store.folder(), key.file_name());
  for (const std::string& damaged : {read_file(path) + "x", std::string("short")}) {
    replace_file(path, damaged);
    CHECK(!store.find(key));
  }
}

TEST_CASE_METHOD(StoreInScratch, "a result holds for the content that was read") {
  const std::vector<Read> reads{{ReadKind::bytes, write("header", "one")}};
  CHECK(derive(reads, "first") == "first");
  write("header", "one");
  CHECK(derive(reads, "again") == "first");
  CHECK(inputs.all().at(0).path == reads[0].path);
  write("header", "two");
  CHECK(derive(reads, "second") == "second");
  write("header", "one");
  CHECK(derive(reads, "third") == "first");
}

TEST_CASE_METHOD(StoreInScratch, "a file that appears where one was sought ends a result") {
  for (const ReadKind kind : {ReadKind::bytes, ReadKind::identity, ReadKind::presence}) {
    const std::string name(1, static_cast<char>(kind));
    const std::vector<Read> reads{{kind, path_from(folder.path(), name)}};
    remove_tree(store.folder());
    CHECK(derive(reads, "absent") == "absent");
    CHECK(derive(reads, "again") == "absent");
    write(name, "");
    CHECK(derive(reads, "present") == "present");
  }
}

TEST_CASE_METHOD(StoreInScratch, "a result holds for a settled file's identity") {
  FakeClock clock;
  const std::vector<Read> reads{{ReadKind::identity, write("archive", "one")}};
  clock.advance(std::chrono::seconds(60));
  CHECK(derive(reads, "first") == "first");
  CHECK(derive(reads, "again") == "first");
  write("archive", "one");
  CHECK(derive(reads, "second") == "second");
}

TEST_CASE_METHOD(StoreInScratch, "a result is gone once its file is, or is cut short") {
  derive({}, "first");
  remove_tree(store.add("first", "text"));
  CHECK(derive({}, "second") == "second");
  replace_file(store.add("second", "text"), "");
  CHECK(derive({}, "third") == "third");
}

TEST_CASE_METHOD(StoreInScratch, "nothing is remembered if a link changed during the work") {
  const std::vector<Read> reads{{ReadKind::bytes, path_from(folder.path(), "link")}};
  const std::string second = write("second", "2");
  std::filesystem::create_symlink(write("first", "1"), reads[0].path);
  Derivation derivation(store, DerivedKey("test"), inputs);
  derivation.begin(reads);
  std::filesystem::remove(reads[0].path);
  std::filesystem::create_symlink(second, reads[0].path);
  CHECK(!derivation.save(reads, {store.add("made of the first", "text")}));
  CHECK(!derivation.find());
}

TEST_CASE_METHOD(StoreInScratch, "nothing is remembered of a file that changed during the work") {
  Derivation derivation(store, DerivedKey("test"), inputs);
  derivation.begin();
  CHECK(!derivation.save({{ReadKind::bytes, write("header", "")}}, {store.add("x", "text")}));
  CHECK(!derivation.find());
}

}  // namespace
}  // namespace omos::cache
