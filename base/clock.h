// The one source of time for decisions that depend on it, so that a test can make an hour pass
// without waiting for it.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace omos {

// Steady time: for delays and limits, and for the order of events within one process.
class Clock {
 public:
  using duration = std::chrono::nanoseconds;
  using rep = duration::rep;
  using period = duration::period;
  using time_point = std::chrono::time_point<Clock>;
  static constexpr bool is_steady = true;

  static time_point now() {
    if (is_fake()) return time_point(duration(++fake_now_ns_));
    return time_point(std::chrono::steady_clock::now().time_since_epoch());
  }
  static bool is_fake() { return fake_now_ns_.load(std::memory_order_relaxed) != 0; }

 private:
  friend class FakeClock;
  friend int64_t wall_clock_ns();
  static inline std::atomic<rep> fake_now_ns_ = 0;
  static inline std::atomic<rep> skipped_ns_ = 0;
};

// Since 1970: for times that are stored, shown, or compared with those of files.
inline int64_t wall_clock_ns() {
  const Clock::duration real = std::chrono::system_clock::now().time_since_epoch();
  return real.count() + Clock::skipped_ns_.load(std::memory_order_relaxed);
}

// For tests. While one exists, steady time moves only by advance(), and by a nanosecond at each
// reading, so that events keep their order. Wall time runs on, as the times of files do, and is
// ahead by all that was skipped.
class FakeClock {
 public:
  FakeClock() { Clock::fake_now_ns_ = Clock::now().time_since_epoch().count(); }
  FakeClock(const FakeClock&) = delete;
  FakeClock& operator=(const FakeClock&) = delete;
  ~FakeClock() { Clock::fake_now_ns_ = Clock::skipped_ns_ = 0; }

  void advance(Clock::duration time) {
    Clock::fake_now_ns_ += time.count();
    Clock::skipped_ns_ += time.count();
  }
};

}  // namespace omos
