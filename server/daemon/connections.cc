// Accepts clients of this user, and drops those that stall.
#include "server/daemon/connections.h"

#include <sys/socket.h>

#include <cstring>

#include "cache/faults.h"
#include "proto/folders.h"
#include "server/daemon/inherited_limits.h"
#include "server/daemon/log.h"

namespace omos::daemon {
namespace {

constexpr int accepts_per_turn = 16;
constexpr auto max_silence = std::chrono::seconds(60);

Fd accept_from(int listener) {
  return Fd(::accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

}  // namespace

// This drops the listener's reference to the connection, so the caller must hold one of its own.
void Connection::close() {
  if (closed()) return;
  watch_.close();
  if (query_) query_->on_answer = nullptr;
  (busy_ ? listener_->busy_ : listener_->silent_).erase(place_);
}

void Connection::set_busy(bool busy) {
  if (closed()) return;
  auto& to = busy ? listener_->busy_ : listener_->silent_;
  to.splice(to.end(), busy_ ? listener_->busy_ : listener_->silent_, place_);
  busy_ = busy;
  silent_since_ = listener_->last_used_ = Clock::now();
}

bool Connection::may_wait() const {
  return listener_->busy_.size() < listener_->config_.max_connections;
}

void Connection::add_hint(cache::RecordedRefusal& refusal) const {
  const bool is_failure =
      refusal.reason == Reason::build_failed || refusal.reason == Reason::cache_unusable ||
      (refusal.reason == Reason::unsupported && refusal.fallback_executable.empty());
  if (is_failure && !refusal.message.empty()) refusal.message += compare_limits(watch_.fd()).hint;
}

void Connection::read_when_ready() {
  watch_.when_readable([this] { shared_from_this()->read(); });
}

Listener::Listener(EventLoop& loop, const Config& config, Fd socket, Factory factory)
    : config_(config), watch_(loop, std::move(socket)), retry_(loop), factory_(std::move(factory)) {
  watch_.when_readable([this] { accept_clients(); });
}

std::shared_ptr<Connection> Listener::add_connection(Fd socket) {
  std::shared_ptr<Connection> connection = factory_(std::move(socket));
  connection->listener_ = this;
  connection->place_ = silent_.insert(silent_.end(), connection);
  return connection;
}

void Listener::accept_clients() {
  for (int turn = 0; turn < accepts_per_turn; ++turn) {
    Fd socket = accept_from(watch_.fd());
    if (!socket && errno == EAGAIN) break;
    if (!socket && (errno == ECONNABORTED || errno == EINTR)) continue;
    if (!socket) return handle_accept_error(errno);
    const bool welcome = peer_is_this_user(socket.get());
    const std::shared_ptr<Connection> connection = add_connection(std::move(socket));
    try {
      // The request is usually there already.
      if (welcome)
        connection->read();
      else
        connection->dismiss(Reason::no_daemon, "the daemon serves only the user who started it");
    } catch (const std::exception& error) {
      log("unexpected: {}", error.what());
      connection->dismiss(Reason::no_daemon, error.what());
    }
    while (silent_.size() > config_.max_connections)
      std::shared_ptr(silent_.front())->dismiss(Reason::busy, "the daemon is at max-connections");
  }
  watch_.when_readable([this] { accept_clients(); });
}

// A shortage ends when some connection closes. Any other error would come again at each try.
void Listener::handle_accept_error(int error_number) {
  if (!cache::is_shortage(error_number)) {
    log("cannot accept clients: {}", std::strerror(error_number));
    return watch_.close();
  }
  if (!silent_.empty())
    std::shared_ptr(silent_.front())->dismiss(Reason::busy, "the daemon is out of descriptors");
  retry_.start(std::chrono::milliseconds(1), [this] { accept_clients(); });
}

void Listener::dismiss_stalled() {
  while (!silent_.empty() && silent_.front()->silent_since_ + max_silence < Clock::now())
    std::shared_ptr(silent_.front())
        ->dismiss(Reason::busy, "the connection was silent for too long");
}

void Listener::shut_down(bool successor, bool drain) {
  while (Fd socket = drain ? accept_from(watch_.fd()) : Fd()) add_connection(std::move(socket));
  watch_.close();
  for (auto* connections : {&busy_, &silent_}) {
    while (!connections->empty()) {
      const std::shared_ptr<Connection> connection = connections->front();
      if (successor)
        connection->announce_departure();
      else
        connection->dismiss(Reason::no_daemon, "the daemon was stopped");
    }
  }
}

}  // namespace omos::daemon
