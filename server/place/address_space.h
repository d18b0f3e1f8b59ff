// The occupied ranges of one image, and searches for room between them.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "server/place/placer.h"

namespace omos {

// From the usual vm.mmap_min_addr to below the lowest stack that the kernel can pick.
constexpr Range usable_addresses{{0x10000}, {0x7ff0'0000'0000}};

// The block's pages with their padding, if it starts at `start`.
Range extent_at(const Block& block, Address start);
bool is_usable(const Block& block, Address start);

class AddressSpace {
 public:
  void occupy(Range range);  // which is free
  bool has_room(const Block& block, Address start, std::span<const Range> avoid) const;

  // Each returns an aligned start at which the block has room.
  std::optional<Address> at_or_above(const Block& block, Address start,
                                     std::span<const Range> avoid) const;
  std::optional<Address> at_or_below(const Block& block, Address start,
                                     std::span<const Range> avoid) const;
  std::optional<Address> nearest(const Block& block, Address start,
                                 std::span<const Range> avoid) const;

 private:
  std::optional<Range> obstacle(Range range, std::span<const Range> avoid) const;

  // Start to end. Neighbours that touch are joined, so a search passes a whole run in one step.
  std::map<Address, Address> runs_;
};

}  // namespace omos
