// Finds and checks the daemon's socket, and exchanges messages on it.
#include "bootstrap-loader/connection.h"

#include "bootstrap-loader/arena.h"
#include "proto/user_sockets.h"

namespace omos::bare {

SocketPath find_socket(const Process& process, const launch::Request& request) {
  const SplitPath path = socket_path(process, request.root);
  if (path.tail().empty()) return {c_string(path.head()), false};
  return {joined(path), true};
}

void DaemonReply::close_descriptors() const {
  if (descriptor_count == 0) return;
  // The kernel hands out rising numbers.
  const int last = descriptors[descriptor_count - 1];
  if (size_t(last - descriptors[0]) + 1 == descriptor_count &&
      sys(SYS_close_range, descriptors[0], last, 0) == 0)
    return;
  for (size_t index = 0; index < descriptor_count; ++index) sys(SYS_close, descriptors[index]);
}

DaemonConnection::State DaemonConnection::open(const Process& process, SocketPath socket) {
  close();
  long error = check_socket_owners(process, socket.path, socket.is_default);
  if (error == 0) {
    socket_ = sys(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (socket_ < 0) return State::unusable;
    error = connect_to_own(process, socket_, socket.path);
  }
  if (error == 0) return State::open;
  close();
  if (error == socket_is_foreign) return State::foreign;
  if (error == -EAGAIN) return State::full;
  return error == -ECONNREFUSED || error == -ENOENT ? State::absent : State::unusable;
}

void DaemonConnection::close() {
  if (socket_ >= 0) sys(SYS_close, socket_);
  socket_ = -1;
}

bool DaemonConnection::send(const LaunchRequest& request, launch::Verb verb, uint32_t flags,
                            Reason reason) const {
  request.message->verb = verb;
  request.message->flags = flags;
  request.message->reason = reason;
  return socket_ >= 0 && sys(SYS_sendto, socket_, request.message, request.size, MSG_NOSIGNAL) > 0;
}

bool DaemonConnection::receive(DaemonReply& answer) const {
  constexpr size_t control_size = CMSG_SPACE((launch::max_regions + 1) * sizeof(int));
  auto* const control = reinterpret_cast<cmsghdr*>(allocate(control_size));
  uint32_t room = launch::max_reply_size;
  sys(SYS_ioctl, socket_, SIOCINQ, &room);
  char* const buffer = allocate(room + 1);
  iovec part = {buffer, room};
  msghdr message = {nullptr, 0, &part, 1, control, control_size, 0};
  long size = sys(SYS_recvmsg, socket_, &message, MSG_CMSG_CLOEXEC);
  // A daemon that answers and hangs up without reading leaves this error ahead of its answer.
  if (size == -ECONNRESET) size = sys(SYS_recvmsg, socket_, &message, MSG_CMSG_CLOEXEC);
  release_from(size > 0 ? buffer + size + 1 : buffer);
  if (size <= 0) return false;
  buffer[size] = 0;

  answer = {};
  if (message.msg_controllen >= sizeof(cmsghdr) && control->cmsg_type == SCM_RIGHTS) {
    answer.descriptors = reinterpret_cast<const int*>(CMSG_DATA(control));
    answer.descriptor_count = (control->cmsg_len - CMSG_LEN(0)) / sizeof(int);
  }
  if (size_t(size) >= sizeof answer.reply) std::memcpy(&answer.reply, buffer, sizeof answer.reply);
  if (answer.reply.magic != launch::magic || answer.reply.version != launch::version ||
      answer.reply.outcome > launch::Outcome::notice || (message.msg_flags & MSG_TRUNC))
    answer.reply.outcome = launch::Outcome::other_version;
  answer.body = from({buffer, size_t(size)}, sizeof answer.reply);
  if (answer.reply.outcome != launch::Outcome::image) answer.close_descriptors();
  return true;
}

}  // namespace omos::bare
