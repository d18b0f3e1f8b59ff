// The words of an image that hold addresses in it, and so change when it slides.
#pragma once

#include <array>
#include <map>

#include "base/address.h"

namespace omos {

class PointerSet {
 public:
  // As in launch::PointerPage: by a page's address plus a misalignment, a bit for each word.
  using Pages = std::map<Address, std::array<uint64_t, 8>>;

  void mark(Address word);
  void unmark(Range bytes);          // every pointer that has one of these bytes
  bool overlaps(Range pages) const;  // whether a pointer has a byte in these whole pages
  const Pages& pages() const { return pages_; }

 private:
  Pages pages_;
};

}  // namespace omos
