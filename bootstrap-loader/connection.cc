// Finds and checks the daemon's socket, and exchanges messages on it.
#include "bootstrap-loader/connection.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "bootstrap-loader/arena.h"
#include "bootstrap-loader/freestanding/root.h"
#include "bootstrap-loader/names.h"

namespace omos::bare {
namespace {

// Another user who owns the folder or the socket could put a daemon of their own there.
Connection::State check_owners(SocketPath socket, uint64_t user) {
  Text folder = folder_part(socket.path);
  if (folder.size() > 1) folder.remove_suffix(1);
  const struct stat above =
      status_of(folder.empty() ? "." : join({folder}), socket.is_default ? AT_SYMLINK_NOFOLLOW : 0);
  if (above.st_mode == 0) return Connection::State::absent;
  // A folder that the user chose may be root's, as /tmp is.
  if (above.st_uid != user && (socket.is_default || above.st_uid != 0))
    return Connection::State::foreign;
  const struct stat status = status_of(socket.path);
  if (status.st_mode == 0) return Connection::State::absent;
  return status.st_uid == user ? Connection::State::open : Connection::State::foreign;
}

long connect_to(long socket, const char* path) {
  sockaddr_un address = {AF_UNIX, {}};
  if (std::strlen(path) < sizeof address.sun_path) {
    append(address.sun_path, path);
    return sys(SYS_connect, socket, &address, sizeof address);
  }
  const File file(path, O_PATH);
  if (!file) return file.number();
  append(append(address.sun_path, "/proc/self/fd/"), Digits(file.number()));
  return sys(SYS_connect, socket, &address, sizeof address);
}

}  // namespace

SocketPath socket_path(const Process& process, const launch::Request& request) {
  if (const Text chosen = process.variable("OMOS_SOCKET"); !chosen.empty())
    return {c_string(chosen), false};
  const char* runtime = c_string(process.variable("XDG_RUNTIME_DIR"));
  const char* folder = is_own_folder(process, runtime) ? join({runtime, "/omos"})
                                                       : private_temporary_folder(process);
  return {join({folder, "/", SocketName(request.root).text}), true};
}

void Answer::close_descriptors() const {
  if (descriptor_count == 0) return;
  // The kernel hands out rising numbers.
  const int last = descriptors[descriptor_count - 1];
  if (size_t(last - descriptors[0]) + 1 == descriptor_count &&
      sys(SYS_close_range, descriptors[0], last, 0) == 0)
    return;
  for (size_t index = 0; index < descriptor_count; ++index) sys(SYS_close, descriptors[index]);
}

Connection::State Connection::open(SocketPath socket, uint64_t user) {
  close();
  if (const State state = check_owners(socket, user); state != State::open) return state;
  socket_ = sys(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (socket_ < 0) return State::unusable;
  const long error = connect_to(socket_, socket.path);
  ucred peer = {};
  socklen_t size = sizeof peer;
  if (error == 0 && sys(SYS_getsockopt, socket_, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
      peer.uid == user)
    return State::open;
  close();
  if (error == 0) return State::foreign;
  if (error == -EAGAIN) return State::full;
  return error == -ECONNREFUSED || error == -ENOENT ? State::absent : State::unusable;
}

void Connection::close() {
  if (socket_ >= 0) sys(SYS_close, socket_);
  socket_ = -1;
}

bool Connection::send(const LaunchRequest& request, launch::Verb verb, uint32_t flags,
                      Reason reason) const {
  request.message->verb = verb;
  request.message->flags = flags;
  request.message->reason = reason;
  return socket_ >= 0 && sys(SYS_sendto, socket_, request.message, request.size, MSG_NOSIGNAL) > 0;
}

bool Connection::is_heard() const {
  int unread = 0;
  sys(SYS_ioctl, socket_, SIOCOUTQ, &unread);
  return unread == 0;
}

bool Connection::receive(Answer& answer) const {
  constexpr size_t control_size = CMSG_SPACE((launch::max_regions + 1) * sizeof(int));
  auto* const control = reinterpret_cast<cmsghdr*>(allocate(control_size));
  char* const buffer = allocate(launch::max_reply_size + 1);
  iovec part = {buffer, launch::max_reply_size};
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
      answer.reply.outcome > launch::Outcome::other_version || (message.msg_flags & MSG_TRUNC))
    answer.reply.outcome = launch::Outcome::other_version;
  answer.body = from({buffer, size_t(size)}, sizeof answer.reply);
  if (answer.reply.outcome != launch::Outcome::image) answer.close_descriptors();
  return true;
}

}  // namespace omos::bare
