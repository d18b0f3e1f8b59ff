// The event loop on Boost.Asio.
#include "server/daemon/event_loop.h"

#include <boost/asio/basic_waitable_timer.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <list>
#include <thread>

#include "server/daemon/log.h"

namespace omos::daemon {
namespace {

namespace asio = boost::asio;
using Executor = asio::io_context::executor_type;
using ErrorCode = boost::system::error_code;

// Enough that one large file being hashed holds up nothing else.
constexpr size_t helper_threads = 4;

// The kernel cannot tell when a fake clock reaches a timer, so the loop then looks at every turn.
struct WaitTraits {
  static Clock::duration to_wait_duration(Clock::duration left) {
    return Clock::is_fake() ? Clock::duration::zero() : left;
  }
};

struct SignalWatch {
  asio::basic_signal_set<Executor> signals;
  Action action;

  SignalWatch(asio::io_context& context, int signal, Action action)
      : signals(context, signal), action(std::move(action)) {}
  void wait() {
    signals.async_wait([this](const ErrorCode& failed, int) {
      if (failed) return;
      wait();
      action();
    });
  }
};

}  // namespace

struct EventLoop::State {
  asio::io_context context{1};
  asio::executor_work_guard<Executor> context_stays{context.get_executor()};
  std::list<SignalWatch> signals;
  // Not a thread_pool, whose constructor hangs if only some of its threads can start.
  asio::io_context helpers;
  asio::executor_work_guard<Executor> helpers_stay{helpers.get_executor()};
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}
EventLoop::~EventLoop() = default;

void EventLoop::start_helpers() {
  for (size_t count = 0; count < helper_threads; ++count)
    std::thread([this] { state_->helpers.run(); }).detach();
}

void EventLoop::run() {
  while (!state_->context.stopped()) {
    try {
      state_->context.run();
    } catch (const std::exception& error) {
      log("unexpected: {}", error.what());
    }
  }
}

void EventLoop::stop() { state_->context.stop(); }

bool EventLoop::stopped() const { return state_->context.stopped(); }

// Timers fire in order, so when one that starts now has fired, so have all that were due.
void EventLoop::run_due_actions() {
  Timer last(*this);
  for (size_t actions = 0; actions != 1 && !stopped();) {
    last.start({}, [] {});
    for (actions = 0; last.pending() && !stopped();) actions += state_->context.poll();
  }
}

void EventLoop::run_background_work() { state_->helpers.poll(); }

void EventLoop::on_signal(int signal, Action action) {
  state_->signals.emplace_back(state_->context, signal, std::move(action)).wait();
}

void EventLoop::in_background(Action work, Action done) {
  auto both = std::make_unique<std::pair<Action, Action>>(std::move(work), std::move(done));
  asio::post(state_->helpers, [this, both = std::move(both)]() mutable {
    both->first();
    asio::post(state_->context, [both = std::move(both)] { both->second(); });
  });
}

struct Timer::State {
  asio::basic_waitable_timer<Clock, WaitTraits, Executor> timer;
  uint64_t starts = 0;
  bool pending = false;
  Clock::time_point awaits_pause_since;

  explicit State(asio::io_context& context) : timer(context) {}
};

Timer::Timer(EventLoop& loop) : state_(std::make_shared<State>(loop.state_->context)) {}

bool Timer::pending() const { return state_->pending; }

// Cancelling cannot recall a handler that is already queued, hence the count.
void Timer::start(Clock::duration delay, Action action) {
  state_->pending = true;
  state_->timer.expires_after(delay);
  state_->timer.async_wait([weak = std::weak_ptr(state_), start = ++state_->starts,
                            action = std::move(action)](const ErrorCode&) {
    const std::shared_ptr<State> state = weak.lock();
    if (!state || state->starts != start) return;
    state->pending = false;
    action();
  });
}

void Timer::await_pause(Clock::duration pause, Clock::duration limit, Action action) {
  if (!pending()) state_->awaits_pause_since = Clock::now();
  if (Clock::now() < state_->awaits_pause_since + limit) start(pause, std::move(action));
}

struct Watch::State {
  asio::posix::basic_stream_descriptor<Executor> descriptor;

  State(asio::io_context& context, int fd) : descriptor(context, fd) {}
};

void Watch::wait(bool for_writing, Action action) {
  if (!fd_) return;
  if (!state_) state_ = std::make_shared<State>(loop_.state_->context, fd_.get());
  using Base = asio::posix::descriptor_base;
  state_->descriptor.async_wait(
      for_writing ? Base::wait_write : Base::wait_read,
      [weak = std::weak_ptr(state_), action = std::move(action)](const ErrorCode&) {
        if (!weak.expired()) action();
      });
}

void Watch::close() {
  if (state_) fd_.release();  // Asio closes it
  state_.reset();
  fd_.reset();
}

}  // namespace omos::daemon
