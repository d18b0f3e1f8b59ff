// Hands out consecutive pieces of large anonymous mappings.
#include "server/link/arena.h"

#include <sys/mman.h>

#include <atomic>
#include <memory>

#include "base/bytes.h"

namespace omos::linker {

Arena::Arena() {
  static std::atomic<uint64_t> count = 0;
  number_ = ++count;
}

Arena::~Arena() {
  for (const std::span<std::byte> mapping : mappings_) ::munmap(mapping.data(), mapping.size());
}

void* Arena::Stretch::take(size_t size, size_t alignment) {
  if (next == nullptr || std::align(alignment, size, next, room) == nullptr) return nullptr;
  room -= size;
  return std::exchange(next, static_cast<std::byte*>(next) + size);
}

Arena::Stretch Arena::fresh_pages(size_t size) {
  const std::lock_guard lock(lock_);
  size = align_up(size + 1, huge_page_size);
  if (void* pages = unused_.take(size, huge_page_size)) return {pages, size};
  const size_t room = size + 16 * huge_page_size;
  void* start = ::mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail_errno("cannot allocate {} bytes", size);
  mappings_.emplace_back(static_cast<std::byte*>(start), room);
  ::madvise(start, room, MADV_HUGEPAGE);
  unused_ = {start, room};
  return {unused_.take(size, huge_page_size), size};
}

void* Arena::do_allocate(size_t size, size_t alignment) {
  // Each thread has pages of its own. That needs no lock, and threads that faulted on one huge page
  // would each clear a copy of it.
  thread_local uint64_t owner = 0;
  thread_local Stretch own;
  if (std::exchange(owner, number_) != number_) own = {};
  if (void* piece = own.take(size, alignment)) return piece;
  Stretch fresh = fresh_pages(size);
  void* piece = fresh.take(size, alignment);
  if (fresh.room > own.room) own = fresh;
  return piece;
}

}  // namespace omos::linker
