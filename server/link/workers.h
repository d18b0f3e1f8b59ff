// The threads of one link. What they compute must not depend on how many there are.
#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>

#include "server/link/link.h"

namespace omos::linker {

// Threads start with the first task, and the thread that waits for tasks runs them too.
class Workers {
 public:
  explicit Workers(const LinkRequest& request);
  ~Workers();

  void expect(uint64_t input_bytes) { input_bytes_ = input_bytes; }  // a small link gets few
  // Ends the threads, and gives make its tokens back. No task may be pending.
  void release();

  // Calls `work` with each number below `count`, and throws what the lowest number threw.
  void for_each_index(size_t count, const std::function<void(size_t)>& work);
  template <typename Items, typename Work>
  void for_each(Items& items, const Work& work) {
    for_each_index(items.size(), [&](size_t index) { work(items[index]); });
  }

 private:
  friend class TaskGroup;
  struct Pool;
  Pool& pool();

  const LinkRequest& request_;
  uint64_t input_bytes_ = 0;
  std::unique_ptr<Pool> pool_;
};

// Tasks that run while their caller goes on. A task may add further ones.
class TaskGroup {
 public:
  explicit TaskGroup(Workers& workers) : workers_(workers) {}
  TaskGroup(const TaskGroup&) = delete;
  TaskGroup& operator=(const TaskGroup&) = delete;
  ~TaskGroup() { drain(); }

  void add(std::function<void()> task);
  void wait();  // throws what the task that was added first threw

 private:
  void drain() noexcept;

  Workers& workers_;
  std::atomic<size_t> added_ = 0;
  std::atomic<size_t> pending_ = 0;
  std::mutex error_lock_;
  size_t failed_task_ = SIZE_MAX;
  std::exception_ptr error_;
};

}  // namespace omos::linker
