// Edits a sorted list of mappings.
#include "server/image/layout.h"

#include <algorithm>
#include <utility>

namespace omos {

std::vector<Range> runs_of_pages(Range range, uint64_t gap,
                                 const std::function<bool(Address)>& is_wanted) {
  std::vector<Range> runs;
  for (Address page = range.start; page < range.end; page = page + page_size) {
    if (!is_wanted(page)) continue;
    if (runs.empty() || page - runs.back().end > gap) runs.push_back({page, page});
    runs.back().end = page + page_size;
  }
  return runs;
}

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
      add({.range = rest,
           .protection = old.protection,
           .backing = old.backing,
           .module = old.module,
           .content = rest,
           .offset =
               old.backing == Backing::file ? old.offset + (rest.start - old.range.start) : 0});
  }
  add(std::move(mapping));
}

void Layout::add_copy(const ImageModule& module, Range pages) {
  add({pages, PROT_READ | PROT_WRITE, Backing::copy, &module, pages});
}

void Layout::merge(
    const std::function<bool(const PlannedMapping&, const PlannedMapping&)>& should_merge) {
  for (PlannedMapping& mapping : std::exchange(mappings, {})) {
    PlannedMapping* last = mappings.empty() ? nullptr : &mappings.back();
    if (last != nullptr && mapping.module != nullptr && last->module == mapping.module &&
        last->backing == mapping.backing && mapping.backing != Backing::file &&
        should_merge(*last, mapping)) {
      last->range.end = last->content.end = mapping.range.end;
      last->protection |= mapping.protection;
    } else {
      mappings.push_back(std::move(mapping));
    }
  }
}

}  // namespace omos
