// Properties of the placer, on seeded random images.
#include "server/place/placer.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <random>

#include "base/files.h"
#include "server/place/address_space.h"
#include "server/place/window.h"

namespace omos {
namespace {

constexpr uint64_t mebibyte = 1 << 20;
constexpr Address low{0x2'0000'0000};

struct Fixture {
  ScratchFolder folder;
  std::string state = folder.path() + "/placement";

  std::vector<Address> place(const std::vector<Block>& blocks) const {
    return choose_starts(blocks, state);
  }

  std::string complaint(const std::vector<Block>& blocks) const {
    try {
      place(blocks);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }
};

Block library(const std::string& name, uint64_t size = 0x5000) {
  return {.name = "/lib/" + name, .size = size, .data_offset = 0x3000};
}

Block required_at(const std::string& name, Address text) {
  Block block = library(name);
  block.constraints.required.text = text;
  return block;
}

Block preferred_at(const std::string& name, Address text) {
  Block block = library(name);
  block.constraints.preferred.text = text;
  return block;
}

std::vector<Block> random_libraries(std::mt19937_64& random, size_t count) {
  std::vector<Block> blocks;
  for (size_t index = 0; index < count; ++index) {
    Block block = library(fmt::format("{:x}.so", random()), (1 + random() % 200) * page_size);
    if (random() % 5 == 0) {
      block.size *= 16;
      block.alignment = huge_page_size;
      block.phase = random() % 512 * page_size;
      block.before = block.phase;
      block.after = random() % 4 * page_size;
    }
    blocks.push_back(block);
  }
  return blocks;
}

bool disjoint(const std::vector<Block>& blocks, const std::vector<Address>& starts) {
  std::vector<std::pair<Address, Address>> extents;
  for (size_t index = 0; index < blocks.size(); ++index) {
    const Block& block = blocks[index];
    extents.emplace_back(starts[index] - block.before, starts[index] + block.size + block.after);
  }
  std::sort(extents.begin(), extents.end());
  return std::adjacent_find(extents.begin(), extents.end(), [](auto first, auto second) {
           return first.second > second.first;
         }) == extents.end();
}

bool within_reach(const std::vector<Address>& starts) {
  const auto [lowest, highest] = std::minmax_element(starts.begin(), starts.end());
  return *highest - *lowest < 2000 * mebibyte;
}

bool mentions(const std::string& text, const char* first, const char* second) {
  return text.find(first) != std::string::npos && text.find(second) != std::string::npos;
}

TEST_CASE("random constraints are met without overlap") {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    INFO("seed " << seed);
    std::mt19937_64 random(seed);
    const Fixture fixture;
    std::vector<Block> blocks = random_libraries(random, 40);
    fixture.place(blocks);
    const Address window = read_window(fixture.state).start;
    for (size_t index = 0; index < blocks.size(); ++index) {
      Constraints& constraints = blocks[index].constraints;
      const Address somewhere = window + random() % 20000 * page_size;
      const Range avoided{somewhere, somewhere + random() % (64 * mebibyte) + 1};
      const uint64_t kind = random() % 8;
      if (kind == 0) constraints.required.text = window + index * 32 * mebibyte;
      if (kind == 1) constraints.preferred.text = somewhere;
      if (kind == 2) constraints.preferred.data = somewhere;
      if (kind == 1 || kind == 3) constraints.required.avoid = {avoided};
      if (kind == 4) blocks[index].shared = false;
    }
    const std::vector<Address> starts = fixture.place(blocks);
    REQUIRE(disjoint(blocks, starts));
    for (size_t index = 0; index < blocks.size(); ++index) {
      const Block& block = blocks[index];
      if (block.constraints.required.text)
        REQUIRE(starts[index] == *block.constraints.required.text);
      else
        REQUIRE(starts[index].value % block.alignment == block.phase);
      for (const Range avoided : block.constraints.required.avoid)
        REQUIRE_FALSE(avoided.overlaps({starts[index], starts[index] + block.size}));
    }
    REQUIRE(fixture.place(blocks) == starts);
  }
}

TEST_CASE_METHOD(Fixture, "libraries keep their address from image to image") {
  std::mt19937_64 random(1);
  std::vector<Block> pool = random_libraries(random, 200);
  std::map<std::string, Address> seen;
  for (int image = 0; image < 50; ++image) {
    std::shuffle(pool.begin(), pool.end(), random);
    const std::vector<Block> blocks(pool.begin(), pool.begin() + 30);
    const std::vector<Address> starts = place(blocks);
    REQUIRE(disjoint(blocks, starts));
    for (size_t index = 0; index < blocks.size(); ++index)
      REQUIRE(seen.emplace(blocks[index].name, starts[index]).first->second == starts[index]);
  }
}

TEST_CASE_METHOD(Fixture, "a full window still gives disjoint addresses within reach") {
  std::mt19937_64 random(2);
  std::vector<Block> pool = random_libraries(random, 4000);
  for (int image = 0; image < 80; ++image) {
    std::shuffle(pool.begin(), pool.end(), random);
    const std::vector<Block> blocks(pool.begin(), pool.begin() + 100);
    const std::vector<Address> starts = place(blocks);
    REQUIRE(disjoint(blocks, starts));
    REQUIRE(within_reach(starts));
    REQUIRE(place(blocks) == starts);
  }
}

TEST_CASE_METHOD(Fixture, "the executable, ld.so and new libraries follow libc") {
  Block program = library("program");
  program.shared = false;
  const std::vector<Address> starts = place({program, library("a.so"), library("libc.so.6"),
                                             library("b.so"), library("ld-linux-x86-64.so.2")});
  CHECK(starts[0] == starts[2] + 0x5000);
  CHECK(starts[1] == starts[4] + 0x5000);
  CHECK(starts[3] == starts[1] + 0x5000);
  CHECK(starts[3] - starts[2] < huge_page_size);
  CHECK(read_window(state).reservations.size() == 4);
}

TEST_CASE_METHOD(Fixture, "a conflict moves only the library in the way, and only once") {
  const std::vector<Address> usual = place({library("a"), library("b"), library("c")});
  const std::vector<Block> blocks{library("a"), library("b"), library("c"),
                                  required_at("d", usual[1])};
  const std::vector<Address> starts = place(blocks);
  CHECK(starts == std::vector{usual[0], starts[1], usual[2], usual[1]});
  CHECK(disjoint(blocks, starts));
  CHECK(place({library("b"), required_at("e", usual[1])})[0] == starts[1]);
  CHECK(place({library("b")})[0] == usual[1]);
  CHECK(recorded_conflicts(state) ==
        std::vector<Conflict>{{"/lib/b", "/lib/d", usual[1], starts[1]}});
}

TEST_CASE_METHOD(Fixture, "preferences yield to requirements, by as little as possible") {
  CHECK(place({preferred_at("a", low + 0x1000), required_at("b", low)})[0] == low + 0x5000);
  CHECK(recorded_conflicts(state) ==
        std::vector<Conflict>{{"/lib/a", "/lib/b", low + 0x1000, low + 0x5000}});
  CHECK(place({preferred_at("a", low - 0x1000), required_at("b", low)})[0] == low - 0x5000);
  CHECK(place({preferred_at("a", low), preferred_at("b", low), preferred_at("c", low + 0x5000)}) ==
        std::vector{low, low - 0x5000, low + 0x5000});
  CHECK(place({preferred_at("a", {0})})[0] == usable_addresses.start);
  CHECK(place({preferred_at("a", {~0ULL})})[0] == usable_addresses.end - 0x5000);

  Block block = library("a");
  block.constraints.preferred = {.data = low, .avoid = {{{0}, {~0ULL}}}};
  CHECK(place({block})[0] == low - 0x3000);
}

TEST_CASE_METHOD(Fixture, "an impossible requirement names what collides") {
  CHECK(mentions(complaint({required_at("one", low), required_at("two", low + 0x4000)}), "/lib/one",
                 "/lib/two"));
  CHECK(mentions(complaint({required_at("a", low + 1)}), "0x200000001", "page size"));
  CHECK(mentions(complaint({required_at("a", {~0xfffULL})}), "/lib/a", "usable"));

  Block block = required_at("a", low);
  block.constraints.required.data = low + 0x3000;
  CHECK(place({block})[0] == low);
  block.constraints.required.data = low + 0x9000;
  CHECK(mentions(complaint({block}), "\"D\" 0x200009000", "\"T\" 0x200000000"));

  block = required_at("a", low);
  block.constraints.required.avoid = {{low + 0x4000, low + 0x8000}};
  CHECK(mentions(complaint({block}), "0x200000000..0x200005000", "0x200004000..0x200008000"));
  block.constraints.required = {.avoid = {{{0}, {~0ULL}}}};
  CHECK(mentions(complaint({block}), "/lib/a", "avoid"));

  block = required_at("a", low);
  block.fixed = Address{0x400000};
  CHECK(mentions(complaint({block}), "0x200000000", "0x400000"));
}

TEST_CASE_METHOD(Fixture, "a damaged state file gives a new random window in the safe zone") {
  std::vector<Address> starts;
  for (size_t round = 0; round < 20; ++round) {
    starts.push_back(place({library("a")})[0]);
    CHECK(window_zone.contains(starts.back()));
    std::string content = read_file(state);
    if (round % 2 == 0)
      content.resize(round * content.size() / 20);
    else
      content[round * content.size() / 20] ^= 1;
    replace_file(state, content);
  }
  std::sort(starts.begin(), starts.end());
  CHECK(std::unique(starts.begin(), starts.end()) - starts.begin() >= 19);
}

// Large enough that a quadratic search stands out from every other test.
TEST_CASE_METHOD(Fixture, "100,000 libraries are placed, and placed again alike") {
  std::mt19937_64 random(3);
  std::vector<Block> blocks = random_libraries(random, 100'000);
  for (size_t index = 0; index < blocks.size(); index += 4)
    blocks[index] = preferred_at(blocks[index].name, low);
  const std::vector<Address> starts = place(blocks);
  REQUIRE(disjoint(blocks, starts));
  const bool alike = place(blocks) == starts;
  REQUIRE(alike);
}

}  // namespace
}  // namespace omos
