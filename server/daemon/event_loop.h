// The daemon makes all its decisions on one thread, so that its state needs no locks. This loop
// runs that thread: timers, signals and descriptors. Work that would hold up other launches, such
// as hashing a large file, goes to a few helper threads. Boost.Asio stays behind this header.
#pragma once

#include <functional>
#include <memory>

#include "base/clock.h"
#include "base/fd.h"

namespace omos::daemon {

using Action = std::function<void()>;

class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  // Before run(). Throws std::system_error if a thread cannot start. Helpers are never joined, so
  // the loop must last as long as the process.
  void start_helpers();
  // An exception that leaves an action is logged, and the loop goes on.
  void run();
  void stop();
  bool stopped() const;
  void on_signal(int signal, Action action);
  // `work` runs on another thread and must not throw; then `done` runs, and both end, on this one.
  void in_background(Action work, Action done);

  // For tests, in place of run() and the helpers: these do what is due, on this thread, and return.
  void run_due_actions();
  void run_background_work();

 private:
  friend class Timer;
  friend class Watch;
  struct State;
  std::unique_ptr<State> state_;
};

// Its action never runs once it has been started again or destroyed.
class Timer {
 public:
  explicit Timer(EventLoop& loop);
  void start(Clock::duration delay, Action action);
  // The action runs once these calls pause. Calls stop putting it off `limit` after the first.
  void await_pause(Clock::duration pause, Clock::duration limit, Action action);
  bool pending() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Owns a non-blocking descriptor. Each action runs once, and never after the watch is closed. The
// loop learns of the descriptor only when something first waits for it.
class Watch {
 public:
  Watch(EventLoop& loop, Fd fd) : loop_(loop), fd_(std::move(fd)) {}
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { close(); }

  int fd() const { return fd_.get(); }
  void when_readable(Action action) { wait(false, std::move(action)); }
  void when_writable(Action action) { wait(true, std::move(action)); }
  void close();

 private:
  void wait(bool for_writing, Action action);

  struct State;
  EventLoop& loop_;
  Fd fd_;
  std::shared_ptr<State> state_;
};

}  // namespace omos::daemon
