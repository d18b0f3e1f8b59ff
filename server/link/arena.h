// Memory for the records that last as long as a link.
#pragma once

#include <algorithm>
#include <memory_resource>
#include <mutex>
#include <span>
#include <vector>

namespace omos::linker {

template <typename T>
using ArenaVector = std::pmr::vector<T>;

// A large link has tens of megabytes of records. On huge pages they cost a few faults instead of
// thousands. Any thread may allocate, and nothing is freed before the arena is.
class Arena : public std::pmr::memory_resource {
 public:
  Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() override;

  template <typename T>
  std::span<T> zeros(size_t count) {
    return {static_cast<T*>(allocate(count * sizeof(T), alignof(T))), count};
  }
  template <typename Items, typename T = Items::value_type>
  std::span<T> copy_of(const Items& items) {
    const std::span<T> copy = zeros<T>(items.size());
    std::ranges::copy(items, copy.begin());
    return copy;
  }

 private:
  struct Stretch {
    void* take(size_t size, size_t alignment);  // null if there is no room
    void* next = nullptr;
    size_t room = 0;
  };
  Stretch fresh_pages(size_t size);

  void* do_allocate(size_t size, size_t alignment) override;
  void do_deallocate(void*, size_t, size_t) override {}
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  uint64_t number_;  // which no other arena of this process has had
  std::mutex lock_;
  std::vector<std::span<std::byte>> mappings_;
  Stretch unused_;  // of the last mapping
};

}  // namespace omos::linker
