// Addresses in a program's memory, as a type apart from sizes and file offsets.
#pragma once

#include <compare>
#include <cstdint>

namespace omos {

struct Address {
  uint64_t value = 0;

  auto operator<=>(const Address&) const = default;
  Address operator+(uint64_t distance) const { return {value + distance}; }
  Address operator-(uint64_t distance) const { return {value - distance}; }
  uint64_t operator-(Address other) const { return value - other.value; }
};

struct Range {
  Address start;
  Address end;

  bool operator==(const Range&) const = default;
  uint64_t size() const { return end - start; }
  bool contains(Address address) const { return start <= address && address < end; }
  bool overlaps(Range other) const { return start < other.end && other.start < end; }
};

}  // namespace omos
