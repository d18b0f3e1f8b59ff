// Spreads independent pieces of work over the processors.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace omos {

// Those that this thread may run on; 1 for a process on idle time.
uint64_t usable_processors();

// Calls `work` with each index of `sizes`, the largest first, and throws what the lowest index
// threw. No thread outlives the call, so the caller may fork afterwards. Little work, and that of a
// process on idle time, stays on the calling thread.
void run_in_parallel(const std::vector<uint64_t>& sizes, const std::function<void(size_t)>& work);

// Likewise, for each of `items`. `size_of` says how many bytes its work reads.
template <typename Items, typename SizeOf, typename Work>
void for_each_in_parallel(Items& items, const SizeOf& size_of, const Work& work) {
  std::vector<uint64_t> sizes;
  sizes.reserve(items.size());
  for (const auto& item : items) sizes.push_back(size_of(item));
  run_in_parallel(sizes, [&](size_t index) { work(items[index]); });
}

}  // namespace omos
