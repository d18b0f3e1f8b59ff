// Hands out consecutive pieces of large anonymous mappings.
#include "server/link/arena.h"

#include <sys/mman.h>

#include <memory>

#include "base/bytes.h"

namespace omos::linker {

Arena::~Arena() {
  for (const std::span<std::byte> mapping : mappings_) ::munmap(mapping.data(), mapping.size());
}

void* Arena::do_allocate(size_t size, size_t alignment) {
  const std::lock_guard lock(lock_);
  if (next_ == nullptr || std::align(alignment, size, next_, room_) == nullptr) {
    room_ = align_up(size, huge_page_size) + 8 * huge_page_size;
    next_ = ::mmap(nullptr, room_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (next_ == MAP_FAILED) {
      next_ = nullptr;
      fail_errno("cannot allocate {} bytes", size);
    }
    mappings_.emplace_back(static_cast<std::byte*>(next_), room_);
    ::madvise(next_, room_, MADV_HUGEPAGE);
    std::align(huge_page_size, size, next_, room_);
  }
  room_ -= size;
  return std::exchange(next_, static_cast<std::byte*>(next_) + size);
}

}  // namespace omos::linker
