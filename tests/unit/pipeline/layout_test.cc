// The decisions about mappings, on a made-up module.
#include "server/pipeline/layout.h"

#include <catch2/catch_test_macros.hpp>

#include "base/text.h"
#include "server/passes/stages.h"

namespace omos {
namespace {

constexpr int read_write = PROT_READ | PROT_WRITE;
constexpr int read_execute = PROT_READ | PROT_EXEC;

Range pages(uint64_t first, uint64_t end) { return {{first * page_size}, {end * page_size}}; }

struct MadeUpImage {
  MadeUpImage() {
    image.modules.resize(2);
    image.add_memory(pages(0, 2048));
  }

  void map(Range range, int protection, size_t module = 0) {
    const Backing backing = protection == read_write ? Backing::data : Backing::code;
    layout.replace({range, protection, backing, &image.modules[module], range});
  }

  // As in "0-2 r--, 2-3 rw-", by page number.
  std::string listing() const {
    std::vector<std::string> texts;
    texts.reserve(layout.mappings.size());
    for (const PlannedMapping& mapping : layout.mappings)
      texts.push_back(fmt::format(
          "{}-{} {}", mapping.range.start.value / page_size, mapping.range.end.value / page_size,
          mapping.backing == Backing::zeros ? "zeros" : mapping.protection_text()));
    return join(texts, ", ");
  }

  Capture capture;
  Image& image = capture.image;
  Layout layout;
};

}  // namespace

TEST_CASE_METHOD(MadeUpImage, "a mapping takes its pages from those that had them") {
  map(pages(0, 10), read_write);
  map(pages(2, 4), PROT_READ);
  map(pages(5, 5), read_execute);
  CHECK(listing() == "0-2 rw-, 2-4 r--, 4-10 rw-");
  map(pages(1, 12), read_execute);
  CHECK(listing() == "0-1 rw-, 1-12 r-x");
}

TEST_CASE_METHOD(MadeUpImage, "concatenate joins the read-only mappings of one module") {
  map(pages(0, 1), PROT_READ);
  map(pages(1, 3), read_execute);
  SECTION("across a small gap, but not with data") {
    map(pages(19, 20), PROT_READ);
    map(pages(20, 21), read_write);
    concatenate_segments(MappingsStage{image, layout});
    CHECK(listing() == "0-20 r-x, 20-21 rw-");
  }
  SECTION("not across a large gap") {
    map(pages(20, 21), PROT_READ);
    concatenate_segments(MappingsStage{image, layout});
    CHECK(listing() == "0-3 r-x, 20-21 r--");
  }
  SECTION("not with another module's, and not where it is switched off") {
    map(pages(3, 4), PROT_READ, 1);
    map(pages(4, 5), read_execute, 1);
    image.modules[1].passes.set(Pass::concatenate, false);
    concatenate_segments(MappingsStage{image, layout});
    CHECK(listing() == "0-3 r-x, 3-4 r--, 4-5 r-x");
  }
  SECTION("not code that images share with what belongs to this one") {
    for (PlannedMapping& mapping : layout.mappings) mapping.backing = Backing::own_code;
    map(pages(3, 4), PROT_READ);
    concatenate_segments(MappingsStage{image, layout});
    CHECK(listing() == "0-3 r-x, 3-4 r--");
  }
}

TEST_CASE_METHOD(MadeUpImage, "only a long tail of zeros gets a mapping of its own") {
  map(pages(0, 2), read_write);
  map(pages(2, 20), read_write);
  map(pages(100, 120), read_write, 1);
  image.set_word(pages(2, 3).start, 1);
  image.set_word(pages(103, 104).start, 1);
  simplify_layout(image, layout);
  CHECK(listing() == "0-3 rw-, 3-20 zeros, 100-120 rw-");
}

TEST_CASE_METHOD(MadeUpImage, "a fixup in read-only memory refuses the image") {
  map(pages(0, 1), PROT_READ);
  image.fixups[{8}] = {};
  CHECK_THROWS_AS(simplify_layout(image, layout), Refusal);
}

TEST_CASE_METHOD(MadeUpImage, "huge pages replace the mappings that they cover") {
  const ModuleFile file;
  const Plan plan({}, {&file});
  ImageModule& module = image.modules[0];
  module.span = pages(700, 1040);
  module.huge_code = pages(512, 1024);
  map(pages(700, 701), PROT_READ);
  map(pages(701, 1030), read_execute);
  use_huge_pages(RegionsStage{plan, capture, layout});
  CHECK(listing() == "512-1024 r-x, 1024-1030 r-x");
  CHECK(layout.mappings.front().is_huge());
  CHECK(layout.mappings.front().content == pages(700, 1024));
  CHECK(!layout.mappings.back().is_huge());
}

}  // namespace omos
