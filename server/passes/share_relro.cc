// The share-relro pass. A large library's RELRO differs from image to image only where the
// executable overrides a symbol, yet each image would store all of it. This pass maps it from a
// base that earlier images use too, and lays the pages that differ over that.
//
// Any base is right, since the differences are found by comparing. The bases are derived files: the
// RELRO of the first images that no earlier base suited.
#include "cache/derived.h"
#include "server/passes/stages.h"

namespace omos {
namespace {

constexpr uint64_t least_shared_relro = 512 << 10;
constexpr int max_bases = 4;
// An overlay costs each launch two mappings, so near ones are joined.
constexpr uint64_t cheap_gap = 64 << 10;
constexpr size_t max_overlays = 24;

std::vector<Range> differences(Range range, std::string_view ours, std::string_view base) {
  return runs_of_pages(range, cheap_gap, [&](Address page) {
    return ours.substr(page - range.start, page_size) != base.substr(page - range.start, page_size);
  });
}

bool are_few(const std::vector<Range>& runs, Range whole) {
  uint64_t size = 0;
  for (const Range run : runs) size += run.size();
  return runs.size() <= max_overlays && size <= whole.size() / 4;
}

// Gives the mapping a base, if one suits it, and returns the ranges to lay over that.
std::vector<Range> rebase(const Image& image, PlannedMapping& mapping) {
  const std::string_view ours = text_of(image.bytes(mapping.range.start, mapping.range.size()));
  const cache::DerivedFiles store(image.derived_folder);
  for (int number = 0; number < max_bases; ++number) {
    cache::DerivedKey key("relro");
    key.add(mapping.module->real_path, mapping.range.start.value, ours.size(), number);
    std::string base = store.find(key).value_or("");
    if (base.empty()) store.save(key, base = ours);
    std::vector<Range> runs = differences(mapping.range, ours, base);
    if (!are_few(runs, mapping.range)) continue;
    mapping.backing = Backing::base;
    mapping.base = std::move(base);
    return runs;
  }
  return {};
}

}  // namespace

void share_relro(const MappingsStage& stage) {
  const Image& image = stage.image;
  Layout& layout = stage.layout;
  for (PlannedMapping& mapping : std::exchange(layout.mappings, {})) {
    const bool is_worth_it = mapping.backing == Backing::code && mapping.protection == PROT_READ &&
                             mapping.range.size() >= least_shared_relro &&
                             mapping.module != nullptr && mapping.module->shares_code &&
                             mapping.module != &image.executable();
    const std::vector<Range> overlays = is_worth_it ? rebase(image, mapping) : std::vector<Range>{};
    const ImageModule* module = mapping.module;
    layout.mappings.push_back(std::move(mapping));
    for (const Range run : overlays)
      layout.mappings.push_back({run, PROT_READ, Backing::code, module, run, true});
  }
}

}  // namespace omos
