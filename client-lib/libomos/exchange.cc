// Finds or starts the daemon, and exchanges one request for its answer: proto/launch.h.
#include <dlfcn.h>

#include "bootstrap-loader/freestanding/daemon_start.h"
#include "bootstrap-loader/freestanding/executable.h"
#include "bootstrap-loader/freestanding/input_check.h"
#include "client-lib/libomos/support.h"
#include "proto/user_sockets.h"

namespace omos::client {
namespace {

// A daemon may die during a build, or leave for another version.
constexpr int max_connections = 4;

template <typename Call>
auto uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

// Returns 0, -errno or one of the results of proto/user_sockets.h.
long connect_to(const char* path, bool is_default, Descriptor& socket) {
  if (const long error = bare::check_socket_owners(this_process, path, is_default)) return error;
  socket.reset(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (socket.number < 0) return -errno;
  long result = -EINTR;
  while (result == -EINTR) result = bare::connect_to_own(this_process, socket.number, path);
  return result;
}

// PREFIX/lib/libomos.so leads to PREFIX/bin/omosd. If this library's file cannot be found, as when
// it was loaded by a relative path, PATH must do.
void start_daemon() {
  Dl_info self{};
  ::dladdr(reinterpret_cast<void*>(&start_daemon), &self);
  char* library = self.dli_fname != nullptr ? ::realpath(self.dli_fname, nullptr) : nullptr;
  Buffer program;
  if (library != nullptr) {
    program.add(bare::folder_part(library)).add("../bin/omosd");
    std::free(library);
  } else {
    const char* folders = std::getenv("PATH");
    const bare::Text searched =
        bare::before(folders ? folders : "/bin:/usr/bin", Buffer::capacity - 8);
    if (!program.is_sound() || !bare::find_on_path(searched, "omosd", program.data())) return;
  }
  if (program.is_sound()) bare::start_daemon(program.data(), environ);
}

// False if the daemon hung up, or is leaving.
bool receive(int socket, Buffer& answer, launch::Reply& reply, Files& files) {
  alignas(cmsghdr) char control[CMSG_SPACE((max_files + 1) * sizeof(int))];
  iovec pieces[] = {{&reply, sizeof reply}, {answer.data(), Buffer::capacity}};
  msghdr message{
      .msg_iov = pieces, .msg_iovlen = 2, .msg_control = control, .msg_controllen = sizeof control};
  const ssize_t size = uninterrupted([&] { return ::recvmsg(socket, &message, MSG_CMSG_CLOEXEC); });
  if (size <= 0) return false;
  const cmsghdr* rights = CMSG_FIRSTHDR(&message);
  const size_t count = rights != nullptr ? (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
  files.count = count != 0 ? count - 1 : 0;
  for (size_t index = 0; index < count; ++index) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(rights) + index * sizeof number, sizeof number);
    (index < files.count && index < max_files ? files.descriptors[index] : files.input_list)
        .reset(number);
  }
  if (static_cast<size_t>(size) >= sizeof reply && reply.magic == launch::magic &&
      reply.version == launch::version && reply.outcome != launch::Outcome::other_version)
    return true;
  uninterrupted([&] { return ::recv(socket, answer.data(), 1, 0); });  // until it has left
  return false;
}

}  // namespace

bool ask_daemon(Buffer& request, Files& files, omos_error* error) {
  Buffer path;
  Buffer answer;
  bare::InputChecker inputs;
  inputs.look_for_sandbox();
  static_assert(Buffer::capacity >= bare::InputChecker::buffer_size);
  auto& header = *reinterpret_cast<launch::Request*>(request.data());
  const bare::SplitPath place = bare::socket_path(this_process, header.root);
  const bool is_default = !place.tail().empty();
  path.add(is_default || place.head().starts_with('/') ? "" : "./")
      .add(place.head())
      .add(place.tail());
  if (!path.is_sound() || !answer.is_sound())
    return fail(error, OMOS_FAILED, "%s", "out of memory");
  for (int hang_ups = 0; hang_ups < max_connections;) {
    Descriptor socket;
    long result = connect_to(path.data(), is_default, socket);
    if (result < 0) {
      start_daemon();
      result = connect_to(path.data(), is_default, socket);
    }
    if (result == bare::socket_is_foreign)
      return fail(error, OMOS_FAILED, "%s belongs to another user", path.data());
    if (result != 0) {
      errno = result < 0 ? static_cast<int>(-result) : ENAMETOOLONG;
      return fail(error, OMOS_FAILED, "no daemon listens on %s: %m", path.data());
    }
    launch::Reply reply{};
    const auto send = [&] {
      return ::send(socket.number, request.data(), request.size(), MSG_NOSIGNAL);
    };
    if (uninterrupted(send) < 0 || !receive(socket.number, answer, reply, files)) {
      ++hang_ups;
      continue;
    }
    if (reply.outcome != launch::Outcome::image)
      return fail(error, static_cast<int>(reply.status), "%s", answer.data());
    if (files.count != reply.region_count || files.count == 0)
      return fail(error, OMOS_FAILED, "%s", bare::too_few_descriptors);
    const auto verdict = inputs.check(files.input_list.number, answer.data());
    if (verdict == bare::InputChecker::Verdict::same) return true;
    if (verdict == bare::InputChecker::Verdict::give_up)
      return fail(error, OMOS_FAILED, "%s%s", inputs.path(), inputs.problem());
    header.flags |= launch::recheck;
  }
  return fail(error, OMOS_FAILED, "the daemon on %s hangs up, or is of another version",
              path.data());
}

}  // namespace omos::client
