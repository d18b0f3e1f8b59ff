// Searching modules for texts, and doing so on several threads.
#include <catch2/matchers/catch_matchers.hpp>

#include "base/parallel.h"
#include "server/arch/byte_search.h"
#include "server/elf/library_search.h"
#include "server/passes/module_texts.h"
#include "tests/unit/bind/fixtures.h"

namespace omos {

using namespace std::string_view_literals;

TEST_CASE("a triple is found at every offset, up to the last bytes") {
  const arch::Triples triples{{{'a', 'b', 'c'},
                               {'b', 'c', '\0'},
                               {'1', '1', '1'},
                               {'2', '2', '2'},
                               {'3', '3', '3'},
                               {'4', '4', '4'},
                               {'\xff', 'y', 'z'}}};
  for (size_t size = 3; size < 140; ++size)
    for (size_t at = 0; at + 3 <= size; ++at) {
      std::string text(size, 'b');
      text.replace(at, 3, at % 2 == 0 ? "abc" : "\xffyz");
      REQUIRE(arch::find_triples(bytes_of(text), triples) == std::vector{at});
    }
  CHECK(arch::find_triples(bytes_of("abc\0ab"sv), triples) == std::vector<size_t>{0, 1});
  CHECK(arch::find_triples(bytes_of("ab"sv), triples).empty());
}

TEST_CASE("a module's texts are where a plain search finds them") {
  InputLog inputs;
  const auto libc = ElfModule::open(find_library("libc.so.6", nullptr, {}, inputs));
  for (const std::string_view text : {"/proc/self/"sv, "/maps"sv, "\0mlockall\0"sv, "GLIBC_2"sv}) {
    std::vector<const char*> expected;
    for (const Elf64_Phdr& segment : libc->segments()) {
      if (segment.p_type != PT_LOAD) continue;
      const std::string_view all = text_of(libc->bytes_at(segment.p_vaddr, segment.p_filesz));
      for (size_t at = 0; (at = all.find(text, at)) != std::string_view::npos; ++at)
        expected.push_back(all.data() + at + text.size());
    }
    std::vector<const char*> found;
    for (const ModuleTexts::Match& match : libc->remembered<ModuleTexts>().find(text))
      found.push_back(match.after.data());
    REQUIRE_FALSE(expected.empty());
    CHECK((found == expected));
  }
}

TEST_CASE("parallel work does each piece once, and throws the first one's error") {
  std::vector<uint64_t> sizes(50);
  for (size_t index = 0; index < sizes.size(); ++index) sizes[index] = index << 20;
  std::vector<int> runs(sizes.size());
  const auto work = [&](size_t index) {
    ++runs[index];
    if (index % 10 == 7) fail("piece {}", index);
  };
  CHECK_THROWS_WITH(run_in_parallel(sizes, work), "piece 7");
  CHECK(runs == std::vector<int>(sizes.size(), 1));
}

}  // namespace omos
