// Edits a sorted list of mappings.
#include "server/image/layout.h"

#include <algorithm>
#include <utility>

namespace omos {

void Layout::add(PlannedMapping mapping) {
  if (mapping.range.end <= mapping.range.start) return;
  const auto behind =
      std::ranges::upper_bound(mappings, mapping.range.start, {},
                               [](const PlannedMapping& other) { return other.range.start; });
  mappings.insert(behind, std::move(mapping));
}

void Layout::replace(PlannedMapping mapping) {
  const Range taken = mapping.range;
  if (taken.end <= taken.start) return;
  const auto is_hit = [&](const PlannedMapping& other) { return other.range.overlaps(taken); };
  std::vector<PlannedMapping> hit;
  std::ranges::copy_if(mappings, std::back_inserter(hit), is_hit);
  std::erase_if(mappings, is_hit);
  for (const PlannedMapping& old : hit) {
    for (const Range rest : {Range{old.range.start, taken.start}, Range{taken.end, old.range.end}})
      add({rest, old.protection, old.backing, old.module, rest});
  }
  add(std::move(mapping));
}

void Layout::merge(
    const std::function<bool(const PlannedMapping&, const PlannedMapping&)>& should_merge) {
  for (PlannedMapping& mapping : std::exchange(mappings, {})) {
    PlannedMapping* last = mappings.empty() ? nullptr : &mappings.back();
    if (last != nullptr && mapping.module != nullptr && last->module == mapping.module &&
        last->backing == mapping.backing && should_merge(*last, mapping)) {
      last->range.end = last->content.end = mapping.range.end;
      last->protection |= mapping.protection;
    } else {
      mappings.push_back(std::move(mapping));
    }
  }
}

}  // namespace omos
