// The occupied ranges of one image, and searches for room between them.
#include "server/place/address_space.h"

#include <algorithm>

#include "base/bytes.h"

namespace omos {
namespace {

Address lowest_start(const Block& block) { return usable_addresses.start + block.before; }
Address highest_start(const Block& block) {
  return usable_addresses.end - block.size - block.after;
}

}  // namespace

Range extent_at(const Block& block, Address start) {
  return {{align_down(start.value - block.before, page_size)},
          {align_up(start.value + block.size + block.after, page_size)}};
}

bool is_usable(const Block& block, Address start) {
  return lowest_start(block) <= start && start <= highest_start(block);
}

void AddressSpace::occupy(Range range) {
  auto next = runs_.lower_bound(range.start);
  if (next != runs_.end() && next->first == range.end) {
    range.end = next->second;
    next = runs_.erase(next);
  }
  if (next != runs_.begin() && std::prev(next)->second == range.start)
    std::prev(next)->second = range.end;
  else
    runs_.emplace_hint(next, range.start, range.end);
}

std::optional<Range> AddressSpace::obstacle(Range range, std::span<const Range> avoid) const {
  if (auto run = runs_.lower_bound(range.end); run != runs_.begin()) {
    --run;
    if (run->second > range.start) return Range{run->first, run->second};
  }
  for (const Range avoided : avoid)
    if (avoided.overlaps(range)) return avoided;
  return std::nullopt;
}

bool AddressSpace::has_room(const Block& block, Address start, std::span<const Range> avoid) const {
  return is_usable(block, start) && !obstacle(extent_at(block, start), avoid);
}

std::optional<Address> AddressSpace::at_or_above(const Block& block, Address start,
                                                 std::span<const Range> avoid) const {
  start = std::max(start, lowest_start(block));
  while (start <= highest_start(block)) {
    start = start + ((block.phase - start.value) & (block.alignment - 1));
    if (start > highest_start(block)) break;
    const std::optional<Range> blocked = obstacle(extent_at(block, start), avoid);
    if (!blocked) return start;
    if (blocked->end >= usable_addresses.end) break;
    start = Address{align_up(blocked->end.value, page_size)} + block.before;
  }
  return std::nullopt;
}

std::optional<Address> AddressSpace::at_or_below(const Block& block, Address start,
                                                 std::span<const Range> avoid) const {
  start = std::min(start, highest_start(block));
  for (;;) {
    const uint64_t excess = (start.value - block.phase) & (block.alignment - 1);
    if (start < lowest_start(block) + excess) return std::nullopt;
    start = start - excess;
    const std::optional<Range> blocked = obstacle(extent_at(block, start), avoid);
    if (!blocked) return start;
    const uint64_t limit = align_down(blocked->start.value, page_size);
    if (limit < block.size + block.after) return std::nullopt;
    start = Address{limit - block.size - block.after};
  }
}

std::optional<Address> AddressSpace::nearest(const Block& block, Address start,
                                             std::span<const Range> avoid) const {
  const std::optional<Address> above = at_or_above(block, start, avoid);
  const std::optional<Address> below = at_or_below(block, start, avoid);
  if (!above || !below) return above ? above : below;
  return *above - start <= start - *below ? above : below;
}

}  // namespace omos
