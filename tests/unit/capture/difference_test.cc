// Words of one process are told apart by how they differ between two captures.
#include "server/capture/difference.h"

#include <catch2/catch_test_macros.hpp>

namespace omos {
namespace {

using launch::Source;

constexpr Address start{0x1000};

Difference difference() {
  return {{{Source::stack, 0, 0x7000'1000, 8, false},
           {Source::thread_id, 0, 111, 4},
           {Source::canary, 0, 0xaaaa'0000'0000'bb00}},
          {{Source::stack, 0, 0x7100'2000, 8, false},
           {Source::thread_id, 0, 222, 4},
           {Source::canary, 0, 0xcccc'0000'0000'dd00}}};
}

std::vector<Address> explain(Difference& difference, std::array<uint64_t, 2> first,
                             std::array<uint64_t, 2> second) {
  return difference.explain(start, bytes_of(record_text(first)), bytes_of(record_text(second)));
}

TEST_CASE("an address keeps its offset from what it was derived from") {
  Difference found = difference();
  REQUIRE(explain(found, {5, 0x7000'1000 - 24}, {5, 0x7100'2000 - 24}).empty());
  REQUIRE(found.fixups.size() == 1);
  const launch::Fixup& fixup = found.fixups.at(start + 8);
  CHECK(fixup.source == Source::stack);
  CHECK(fixup.addend == -24);
}

TEST_CASE("a constant that looks like a ProcessValue is left alone") {
  Difference found = difference();
  CHECK(explain(found, {0x7000'1000, 111}, {0x7000'1000, 111}).empty());
  CHECK(found.fixups.empty());
}

TEST_CASE("a thread id is found in either half of a word") {
  Difference found = difference();
  REQUIRE(explain(found, {(111ULL << 32) | 9, 111}, {(222ULL << 32) | 9, 222}).empty());
  CHECK(found.fixups.at(start + 4).size == 4);
  CHECK(found.fixups.at(start + 8).source == Source::thread_id);
}

TEST_CASE("a value that was computed from a secret is unexplained") {
  Difference found = difference();
  CHECK(explain(found, {0, 0xaaaa'0000'0000'bb01}, {0, 0xcccc'0000'0000'dd01}) ==
        std::vector{start + 8});
}

TEST_CASE("a device and inode are reported as a pair") {
  Difference found = difference();
  REQUIRE(explain(found, {8, 77}, {8 ^ identity_mask, 77 ^ identity_mask}).empty());
  REQUIRE(found.identities.size() == 1);
  CHECK(found.identities[0].device == 8);
  CHECK(found.identities[0].inode == 77);
}

}  // namespace
}  // namespace omos
