// Explains every word in which two captures differ.
#pragma once

#include <map>
#include <vector>

#include "base/address.h"
#include "base/bytes.h"
#include "server/capture/initial_stack.h"
#include "server/image/pointers.h"

namespace omos {

// The second capture is shown each library's device and inode with these bits flipped.
constexpr uint64_t identity_mask = 0x5a5a'0000'0000'5a5a;

struct IdentityWords {
  Address address;
  uint64_t device = 0;
  uint64_t inode = 0;
};

// Marks the words at `start`, of any alignment, that are greater by `slide` in the second capture,
// and gives them there the value of the first. `slide` is an odd multiple of 2 MiB or more.
void take_pointers(Address start, Bytes first, std::span<uint8_t> second, uint64_t slide,
                   PointerSet& pointers);

class Difference {
 public:
  Difference(std::vector<ProcessValue> first, std::vector<ProcessValue> second)
      : first_(std::move(first)), second_(std::move(second)) {}

  // Compares two captures of the 8-aligned memory at `start`. Returns the words that it cannot
  // derive from a ProcessValue.
  std::vector<Address> explain(Address start, Bytes first, Bytes second);

  std::map<Address, launch::Fixup> fixups;
  std::vector<IdentityWords> identities;

 private:
  bool explain_value(Address address, uint8_t size, uint64_t first, uint64_t second);

  std::vector<ProcessValue> first_;
  std::vector<ProcessValue> second_;
};

}  // namespace omos
