// Runs tasks from one Asio queue.
#include "server/link/workers.h"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <thread>

#include "base/parallel.h"
#include "server/link/jobserver.h"

namespace omos::linker {

struct Workers::Pool {
  Pool(const std::string& make_flags, size_t wanted_helpers) : tokens(make_flags, wanted_helpers) {
    try {
      while (helpers.size() < tokens.granted()) helpers.emplace_back([this] { queue.run(); });
    } catch (const std::system_error&) {
      return;  // with the threads that could be started
    }
  }
  ~Pool() { queue.stop(); }

  void announce() {
    ++events;
    events.notify_all();
  }

  JobTokens tokens;
  boost::asio::io_context queue;
  boost::asio::executor_work_guard<boost::asio::io_context::executor_type> keeps_running{
      queue.get_executor()};
  std::atomic<uint32_t> events = 0;  // changes when a task is added, and when a group ends
  std::vector<std::jthread> helpers;
};

Workers::Workers(const LinkRequest& request) : request_(request) {}
Workers::~Workers() = default;

Workers::Pool& Workers::pool() {
  constexpr uint64_t bytes_worth_a_thread = 1 << 20;
  if (pool_ == nullptr) {
    const uint64_t threads = request_.threads.value_or(
        std::min(usable_processors(), input_bytes_ / bytes_worth_a_thread + 1));
    pool_ = std::make_unique<Pool>(request_.make_flags, threads - 1);
  }
  return *pool_;
}

void Workers::release() { pool_.reset(); }

void Workers::for_each_index(size_t count, const std::function<void(size_t)>& work) {
  if (count <= 1 || pool().helpers.empty()) {
    for (size_t index = 0; index < count; ++index) work(index);
    return;
  }
  const size_t stride = count / 1024 + 1;  // so that threads seldom meet at the counter
  std::atomic<size_t> next = 0;
  std::mutex error_lock;
  size_t failed_index = SIZE_MAX;
  std::exception_ptr error;
  const auto take_numbers = [&] {
    for (size_t index = 0; (index = next.fetch_add(stride)) < count;) {
      try {
        for (const size_t end = std::min(index + stride, count); index < end; ++index) work(index);
      } catch (...) {
        next = count;
        const std::lock_guard lock(error_lock);
        if (index > failed_index) return;
        failed_index = index;
        error = std::current_exception();
      }
    }
  };
  TaskGroup group(*this);
  for (size_t helper = 0; helper < std::min(pool().helpers.size(), count - 1); ++helper)
    group.add(take_numbers);
  take_numbers();
  group.wait();
  if (error) std::rethrow_exception(error);
}

void TaskGroup::add(std::function<void()> task) {
  Workers::Pool& pool = workers_.pool();
  ++pending_;
  boost::asio::post(pool.queue, [this, &pool, number = added_++, work = std::move(task)] {
    try {
      work();
    } catch (...) {
      const std::lock_guard lock(error_lock_);
      if (number < failed_task_) error_ = std::current_exception();
      failed_task_ = std::min(failed_task_, number);
    }
    if (--pending_ == 0) pool.announce();  // the group itself may be gone by now
  });
  pool.announce();
}

// Tasks throw nothing, so neither does the queue.
void TaskGroup::drain() noexcept {
  while (pending_ != 0) {
    Workers::Pool& pool = *workers_.pool_;
    boost::system::error_code unused;
    const uint32_t seen = pool.events;
    if (pending_ != 0 && pool.queue.poll_one(unused) == 0) pool.events.wait(seen);
  }
}

void TaskGroup::wait() {
  drain();
  failed_task_ = SIZE_MAX;
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

}  // namespace omos::linker
