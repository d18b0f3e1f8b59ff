// Loads and stores that keep each byte's tag with it.
#include "server/arch/tracked_memory.h"

#include <algorithm>

namespace omos::arch {
namespace {

constexpr size_t max_pages = (64 << 20) / page_size;  // each takes up to four times its size

uint64_t offset_of(Address address) { return address.value % page_size; }
Address page_of(Address address) { return address - offset_of(address); }

// Calls `visit` for the part of `range` in each page.
template <typename Visit>
void for_each_part(Range range, const Visit& visit) {
  for (Address start = range.start; start < range.end;) {
    const Address end = std::min(range.end, page_of(start) + page_size);
    visit(Range{start, end});
    start = end;
  }
}

Range range_at(const Value& address, uint64_t size) {
  if (!address.is_known() && !address.is_address()) disqualify_use(address.origin);
  if (address.bits + size < size) disqualify("crash");
  return {{address.bits}, {address.bits + size}};
}

}  // namespace

TrackedPage* TrackedMemory::find(Address address) {
  const Address start = page_of(address);
  Recent& recent = recent_[start.value / page_size % recent_.size()];
  if (recent.start == start) return recent.page;
  auto found = pages_.find(start.value);
  if (found == pages_.end()) {
    if (pages_.size() == max_pages) disqualify("use too much memory");
    auto page = std::make_unique<TrackedPage>();
    if (!fill(start, *page)) return nullptr;
    page->is_watched = is_watched({start, start + page_size});
    found = pages_.emplace(start.value, std::move(page)).first;
  }
  recent = {start, found->second.get()};
  return recent.page;
}

TrackedPage& TrackedMemory::reach(const Value& pointer, Range bytes, Access access) {
  TrackedPage* page = find(bytes.start);
  if (page == nullptr || page->origin != pointer.origin ||
      (access == Access::write && !page->is_writable))
    disqualify("crash, or use memory outside the image");
  if (page->is_watched) check(bytes, access);
  if (access == Access::write) save(bytes.start, *page);
  return *page;
}

void TrackedMemory::save(Address address, TrackedPage& page) {
  if (page.is_saved) return;
  saved_.emplace_back(page_of(address), std::make_unique<TrackedPage>(page));
  page.is_saved = true;
}

void TrackedMemory::read(const Value& address, std::span<uint8_t> bytes, std::span<uint8_t> tags) {
  const Range range = range_at(address, bytes.size());
  for_each_part(range, [&](Range part) {
    const TrackedPage& page = reach(address, part, Access::read);
    std::memcpy(&bytes[part.start - range.start], &page.bytes[offset_of(part.start)], part.size());
    std::memcpy(&tags[part.start - range.start], &page.tags[offset_of(part.start)], part.size());
  });
}

// The byte at `cut` is about to be overwritten. Makes the other bytes of its exact value, on one
// side, opaque.
void TrackedMemory::break_up(Address cut, int direction) {
  uint8_t tag = find(cut)->tags[offset_of(cut)];
  while (tag != 0 && !is_opaque(origin_of(tag)) && number_of(tag) != (direction < 0 ? 0 : 7)) {
    cut = cut + direction;
    tag += direction;
    TrackedPage* page = find(cut);
    if (page == nullptr || page->tags[offset_of(cut)] != tag) return;
    save(cut, *page);
    page->tags[offset_of(cut)] = make_tag(Origin::address, 0);
  }
}

void TrackedMemory::write(const Value& address, Bytes bytes, Bytes tags) {
  const Range range = range_at(address, bytes.size());
  for_each_part(range, [&](Range part) {
    TrackedPage& page = reach(address, part, Access::write);
    const auto cut = [&](Address edge, int direction) {
      const uint64_t old = offset_of(edge);
      const uint64_t index = edge - range.start;
      // Moves that overlap each other write some bytes twice.
      if (page.tags[old] != 0 && (page.tags[old] != tags[index] || page.bytes[old] != bytes[index]))
        break_up(edge, direction);
    };
    if (part.start == range.start) cut(part.start, -1);
    if (part.end == range.end) cut(part.end - 1, 1);
    std::memcpy(&page.bytes[offset_of(part.start)], &bytes[part.start - range.start], part.size());
    std::memcpy(&page.tags[offset_of(part.start)], &tags[part.start - range.start], part.size());
  });
}

Value TrackedMemory::load(const Value& address, unsigned size) {
  const Range range = range_at(address, size);
  if (const uint64_t offset = offset_of(range.start); offset + 8 <= page_size) {
    const TrackedPage& page = reach(address, range, Access::read);
    uint64_t bits = 0;
    uint64_t tags = 0;
    std::memcpy(&bits, &page.bytes[offset], 8);
    std::memcpy(&tags, &page.tags[offset], 8);
    return arithmetic.from_tags(bits & mask_of(size), tags & mask_of(size), size);
  }
  for_each_part(range, [&](Range part) { reach(address, part, Access::read); });
  return peek(range.start, size);
}

void TrackedMemory::store(const Value& address, unsigned size, const Value& value) {
  const uint64_t tags = value.stored_tags();
  write(address, bytes_of(record_text(value.bits)).first(size),
        bytes_of(record_text(tags)).first(size));
}

void TrackedMemory::require_executable(const Value& address) {
  reach(address, range_at(address, 1), Access::execute);
}

void TrackedMemory::forget(Range range, Origin spared) {
  for_each_part(range, [&](Range part) {
    TrackedPage* page = find(part.start);
    if (page == nullptr || !page->is_writable) disqualify("crash");
    for (uint64_t offset = offset_of(part.start), end = offset + part.size(); offset < end;
         ++offset) {
      if (page->tags[offset] == 0 || origin_of(page->tags[offset]) == spared) continue;
      save(part.start, *page);
      page->tags[offset] = page->bytes[offset] = 0;
    }
  });
}

Value TrackedMemory::peek(Address address, unsigned size) {
  uint64_t bits = 0;
  uint64_t tags = 0;
  for (unsigned index = 0; index < size; ++index) {
    const TrackedPage* page = find(address + index);
    if (page == nullptr) continue;
    bits |= uint64_t{page->bytes[offset_of(address + index)]} << 8 * index;
    tags |= uint64_t{page->tags[offset_of(address + index)]} << 8 * index;
  }
  return arithmetic.from_tags(bits, tags, size);
}

std::vector<Address> TrackedMemory::pages_written() const {
  std::vector<Address> starts;
  starts.reserve(saved_.size());
  for (const auto& [start, page] : saved_) starts.push_back(start);
  return starts;
}

void TrackedMemory::commit() {
  for (const auto& [start, page] : saved_) find(start)->is_saved = false;
  saved_.clear();
}

void TrackedMemory::roll_back() {
  for (const auto& [start, page] : saved_) *find(start) = *page;
  saved_.clear();
}

void TrackedMemory::update_watches(Range range) {
  for (const auto& [start, page] : pages_)
    if (const Range bytes{{start}, {start + page_size}}; bytes.overlaps(range))
      page->is_watched = is_watched(bytes);
}

void TrackedMemory::discard(Range range) {
  for_each_part(range, [&](Range part) { pages_.erase(page_of(part.start).value); });
  recent_.fill({});
}

}  // namespace omos::arch
