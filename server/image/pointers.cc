// A bitmap for each page, since a large program has over half a million pointers.
#include "server/image/pointers.h"

#include <algorithm>

#include "base/bytes.h"

namespace omos {
namespace {

constexpr uint64_t word_size = 8;

Address page_of(Address address) { return {align_down(address.value, page_size)}; }
Address key_of(Address word) { return page_of(word) + word.value % word_size; }
uint64_t index_of(Address word) { return word.value % page_size / word_size; }
uint64_t bit_of(Address word) { return uint64_t{1} << index_of(word) % 64; }

}  // namespace

void PointerSet::mark(Address word) {
  // Most come in the order of their addresses.
  const bool is_last = !pages_.empty() && pages_.rbegin()->first == key_of(word);
  (is_last ? pages_.rbegin()->second : pages_[key_of(word)])[index_of(word) / 64] |= bit_of(word);
}

void PointerSet::unmark(Range bytes) {
  const Address earliest = bytes.start - (word_size - 1);
  for (auto page = pages_.lower_bound(page_of(earliest));
       page != pages_.end() && page->first < bytes.end;) {
    auto& [start, bits] = *page;
    const Address end = std::min(bytes.end, page_of(start) + page_size);
    for (Address word = start + align_up(std::max(earliest, start) - start, word_size); word < end;
         word = word + word_size)
      bits[index_of(word) / 64] &= ~bit_of(word);
    page = bits == Pages::mapped_type{} ? pages_.erase(page) : std::next(page);
  }
}

bool PointerSet::overlaps(Range pages) const {
  // The last misaligned word of the page in front ends in these.
  for (auto page = pages_.upper_bound(pages.start - page_size);
       page != pages_.end() && page->first < pages.end; ++page)
    if (page->first >= pages.start || page->second.back() >> 63 != 0) return true;
  return false;
}

}  // namespace omos
