// Finds the words of one process by difference, never by value or by a table of offsets.
#include "server/capture/difference.h"

#include <bit>

namespace omos {

void take_pointers(Address start, Bytes first, std::span<uint8_t> second, uint64_t slide,
                   PointerSet& pointers) {
  constexpr uint64_t word_size = 8;
  const auto take = [&](uint64_t offset) {
    if (offset > first.size() - word_size) return false;
    const auto one = load<uint64_t>(first, offset);
    if (load<uint64_t>(second, offset) - one != slide) return false;
    std::memcpy(&second[offset], &one, word_size);
    pointers.mark(start + offset);
    return true;
  };
  // A slide leaves a pointer's lowest bytes alone, and always changes the next.
  const uint64_t same_bytes = std::countr_zero(slide) / 8;
  for (uint64_t offset = 0; slide != 0 && offset + word_size <= first.size();) {
    const uint64_t differing = load<uint64_t>(first, offset) ^ load<uint64_t>(second, offset);
    if (differing == 0 || !take(offset + std::countr_zero(differing) / 8 - same_bytes))
      offset += word_size;
  }
}

bool Difference::explain_value(Address address, uint8_t size, uint64_t first, uint64_t second) {
  if (first == second) return true;
  for (size_t index = 0; index < first_.size(); ++index) {
    const ProcessValue& known = first_[index];
    const uint64_t addend = first - known.value;
    if (known.size != size || second - second_.at(index).value != addend) continue;
    if (known.exact && addend != 0) continue;
    fixups[address] = {address.value, static_cast<int64_t>(addend), known.source, size,
                       known.index};
    return true;
  }
  return false;
}

std::vector<Address> Difference::explain(Address start, Bytes first, Bytes second) {
  std::vector<Address> unexplained;
  for (uint64_t offset = 0; offset < first.size(); offset += 8) {
    const auto one = load<uint64_t>(first, offset);
    const auto other = load<uint64_t>(second, offset);
    if (one == other) continue;
    const Address address = start + offset;
    if ((one ^ other) == identity_mask && offset + 16 <= first.size()) {
      const auto inode = load<uint64_t>(first, offset + 8);
      if ((inode ^ load<uint64_t>(second, offset + 8)) == identity_mask) {
        identities.push_back({address, one, inode});
        offset += 8;
        continue;
      }
    }
    if (explain_value(address, 8, one, other)) continue;
    if (!explain_value(address, 4, one & UINT32_MAX, other & UINT32_MAX) ||
        !explain_value(address + 4, 4, one >> 32, other >> 32))
      unexplained.push_back(address);
  }
  return unexplained;
}

}  // namespace omos
