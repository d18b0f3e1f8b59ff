// Threads take pieces from one list until it is empty.
#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <numeric>
#include <system_error>
#include <thread>

namespace omos {
namespace {

constexpr uint64_t bytes_worth_a_thread = 1 << 20;
constexpr uint64_t max_threads = 8;

}  // namespace

uint64_t usable_processors() {
  cpu_set_t allowed;
  if (::sched_getscheduler(0) == SCHED_IDLE ||
      ::sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return 1;
  return CPU_COUNT(&allowed);
}

void run_in_parallel(const std::vector<uint64_t>& sizes, const std::function<void(size_t)>& work) {
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](size_t index) { return sizes[index]; });
  std::vector<std::exception_ptr> errors(sizes.size());
  std::atomic<size_t> next = 0;
  const auto take_pieces = [&] {
    for (size_t position = next++; position < order.size(); position = next++) {
      try {
        work(order[position]);
      } catch (...) {
        errors[order[position]] = std::current_exception();
      }
    }
  };

  const uint64_t threads = std::min({std::reduce(sizes.begin(), sizes.end()) / bytes_worth_a_thread,
                                     sizes.size(), usable_processors(), max_threads});
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < threads) helpers.emplace_back(take_pieces);
  } catch (const std::system_error&) {
    take_pieces();  // with the threads that could be started
  }
  take_pieces();
  helpers.clear();
  for (const std::exception_ptr& error : errors)
    if (error) std::rethrow_exception(error);
}

}  // namespace omos
