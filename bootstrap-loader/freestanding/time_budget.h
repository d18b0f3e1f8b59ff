// A budget of time that several waits share. It needs no clock: ppoll returns the time left.
#pragma once

#include <poll.h>

#include <ctime>

#include "bootstrap-loader/freestanding/system.h"

namespace omos::bare {

class TimeBudget {
 public:
  explicit TimeBudget(long milliseconds) : left_ns_(milliseconds * 1'000'000) {}

  // Whether the descriptor became readable, or was closed by its peer, in time.
  bool wait_for(long descriptor) { return wait(descriptor, left_ns_); }
  // A hit's answer comes sooner than a processor that has gone idle wakes up again.
  bool wait_eagerly_for(long descriptor) {
    constexpr int eager_looks = 300;  // some tens of microseconds
    pollfd wanted = {static_cast<int>(descriptor), POLLIN, 0};
    for (int count = 0; count < eager_looks; ++count)
      if (sys(SYS_poll, &wanted, 1, 0) > 0) return true;
    return wait_for(descriptor);
  }
  bool is_spent() const { return left_ns_ <= 0; }
  // Sleeps for a moment. False if no time is left.
  bool pause() {
    wait(-1, left_ns_ < pause_ns ? left_ns_ : pause_ns);
    return left_ns_ > 0;
  }

 private:
  static constexpr long pause_ns = 5'000'000;
  static constexpr long second_ns = 1'000'000'000;

  bool wait(long descriptor, long limit_ns) {
    pollfd wanted = {static_cast<int>(descriptor), POLLIN, 0};
    timespec left = {limit_ns / second_ns, limit_ns % second_ns};
    long result = -EINTR;
    while (result == -EINTR) result = sys(SYS_ppoll, &wanted, 1, &left, nullptr, 0);
    left_ns_ -= result > 0 ? limit_ns - (left.tv_sec * second_ns + left.tv_nsec) : limit_ns;
    return result > 0;
  }

  long left_ns_;
};

}  // namespace omos::bare
