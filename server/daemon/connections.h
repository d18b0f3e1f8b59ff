// What the launch socket and the control socket have in common. A client that connects and then
// says nothing must not use up the daemon's descriptors, so connections are limited in number, and
// those that are owed no answer are closed after a time.
#pragma once

#include <list>
#include <memory>

#include "server/daemon/config/config.h"
#include "server/daemon/image_query.h"

namespace omos::daemon {

class Listener;

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(EventLoop& loop, Fd socket) : watch_(loop, std::move(socket)) {}
  virtual ~Connection() = default;

  // Handles what has arrived, and waits for more.
  virtual void read() = 0;
  // Tells the client why, if it can be told at once, and closes.
  virtual void dismiss(Reason reason, const std::string& message) = 0;
  // Tells the client to start another daemon, and closes.
  virtual void announce_departure() = 0;

 protected:
  void close();
  bool closed() const { return watch_.fd() < 0; }
  // A busy connection is owed an answer. Any other may be dismissed for its silence.
  void set_busy(bool busy);
  bool busy() const { return busy_; }
  bool may_wait() const;  // for a build, within max-connections
  void read_when_ready();
  // Says so if the build may have failed for a limit that this client does not have.
  void add_hint(cache::RecordedRefusal& refusal) const;

  Watch watch_;
  ImageQueryPtr query_;  // abandoned when the connection closes

 private:
  friend class Listener;
  Listener* listener_ = nullptr;
  std::list<std::shared_ptr<Connection>>::iterator place_;
  Clock::time_point silent_since_ = Clock::now();
  bool busy_ = false;
};

class Listener {
 public:
  using Factory = std::function<std::shared_ptr<Connection>(Fd)>;

  Listener(EventLoop& loop, const Config& config, Fd socket, Factory factory);

  size_t connections() const { return silent_.size() + busy_.size(); }
  bool accepting() const { return watch_.fd() >= 0; }  // false once its socket has failed
  bool busy() const { return !busy_.empty(); }
  Clock::time_point last_used() const { return last_used_; }
  void dismiss_stalled();
  // With `successor`, clients are told to start another daemon. With `drain`, so are those queued.
  void shut_down(bool successor, bool drain);

 private:
  friend class Connection;
  void accept_clients();
  void handle_accept_error(int error_number);
  std::shared_ptr<Connection> add_connection(Fd socket);

  const Config& config_;
  Watch watch_;
  Timer retry_;
  Factory factory_;
  std::list<std::shared_ptr<Connection>> silent_;  // longest silent first
  std::list<std::shared_ptr<Connection>> busy_;
  Clock::time_point last_used_ = Clock::now();
};

}  // namespace omos::daemon
