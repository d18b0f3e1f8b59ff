// The occupied ranges of one image, and searches for room between them.
#include "server/place/address_space.h"

#include <algorithm>

#include "base/bytes.h"

namespace omos {
namespace {

Address lowest_start(const Unit& unit) { return usable_addresses.start + unit.before; }
Address highest_start(const Unit& unit) { return usable_addresses.end - unit.size - unit.after; }

}  // namespace

Range extent_at(const Unit& unit, Address start) {
  return {{align_down(start.value - unit.before, page_size)},
          {align_up(start.value + unit.size + unit.after, page_size)}};
}

bool is_usable(const Unit& unit, Address start) {
  return lowest_start(unit) <= start && start <= highest_start(unit);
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

bool AddressSpace::has_room(const Unit& unit, Address start, std::span<const Range> avoid) const {
  return is_usable(unit, start) && !obstacle(extent_at(unit, start), avoid);
}

std::optional<Address> AddressSpace::at_or_above(const Unit& unit, Address start,
                                                 std::span<const Range> avoid) const {
  start = std::max(start, lowest_start(unit));
  while (start <= highest_start(unit)) {
    start = start + ((unit.phase - start.value) & (unit.alignment - 1));
    if (start > highest_start(unit)) break;
    const std::optional<Range> blocked = obstacle(extent_at(unit, start), avoid);
    if (!blocked) return start;
    if (blocked->end >= usable_addresses.end) break;
    start = Address{align_up(blocked->end.value, page_size)} + unit.before;
  }
  return std::nullopt;
}

std::optional<Address> AddressSpace::at_or_below(const Unit& unit, Address start,
                                                 std::span<const Range> avoid) const {
  start = std::min(start, highest_start(unit));
  for (;;) {
    const uint64_t excess = (start.value - unit.phase) & (unit.alignment - 1);
    if (start < lowest_start(unit) + excess) return std::nullopt;
    start = start - excess;
    const std::optional<Range> blocked = obstacle(extent_at(unit, start), avoid);
    if (!blocked) return start;
    const uint64_t limit = align_down(blocked->start.value, page_size);
    if (limit < unit.size + unit.after) return std::nullopt;
    start = Address{limit - unit.size - unit.after};
  }
}

std::optional<Address> AddressSpace::nearest(const Unit& unit, Address start,
                                             std::span<const Range> avoid) const {
  const std::optional<Address> above = at_or_above(unit, start, avoid);
  const std::optional<Address> below = at_or_below(unit, start, avoid);
  if (!above || !below) return above ? above : below;
  return *above - start <= start - *below ? above : below;
}

}  // namespace omos
