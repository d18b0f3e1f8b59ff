// Starts a worker, reads its messages, and ends it.
#include "server/daemon/worker_channel.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "base/process.h"
#include "server/daemon/worker.h"

namespace omos::daemon {

WorkerChannel::WorkerChannel(EventLoop& loop, const char* option, std::string_view task,
                             OnEvent on_event, Action on_end)
    : on_event_(std::move(on_event)), on_end_(std::move(on_end)) {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    fail_errno("cannot start a build worker");
  const Fd theirs(ends[1]);
  socket_.emplace(loop, Fd(ends[0]));
  ::fcntl(ends[0], F_SETFL, O_NONBLOCK);
  if (!send(task)) fail_errno("cannot instruct a build worker");
  try {
    pid_ = spawn({"omosd", option}, {.program = "/proc/self/exe",
                                     .descriptors = {{worker_channel_fd, theirs.get()}},
                                     .closes_other_descriptors = true,
                                     .new_session = true});
  } catch (const Error& error) {
    throw_system_error(error.number(), "cannot start a build worker");
  }
  socket_->when_readable([this] { read_events(); });
}

bool WorkerChannel::send(std::string_view message) const {
  return socket_ && send_frame(socket_->fd(), message);
}

void WorkerChannel::kill() {
  ::kill(-pid_, SIGKILL);
  socket_.reset();
}

// Until the worker is reaped its number cannot be reused, so the group is surely its own.
std::optional<int> WorkerChannel::reap() {
  siginfo_t ended{};
  if (::waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid == 0)
    return std::nullopt;
  read_events();
  kill();
  int status = 0;
  ::waitpid(pid_, &status, 0);
  return status;
}

void WorkerChannel::read_events() {
  while (socket_) {
    std::optional<std::string> frame;
    try {
      frame = reader_.read(socket_->fd());
    } catch (const Error&) {
      socket_.reset();  // a message is too long; the worker exits when it finds the socket closed
      return on_end_();
    }
    if (!frame)
      return reader_.ended() ? on_end_() : socket_->when_readable([this] { read_events(); });
    if (records::WorkerEvent event; event.ParseFromString(*frame)) on_event_(event);
  }
}

}  // namespace omos::daemon
