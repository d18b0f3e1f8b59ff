// Finds or starts the daemon, and exchanges one request for its answer: proto/launch.h.
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>

#include "bootstrap-loader/freestanding/input_check.h"
#include "bootstrap-loader/freestanding/root.h"
#include "client-lib/libomos/support.h"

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

// The rule of proto/folders.cc.
void add_socket_path(Buffer& path, const launch::Request& request) {
  if (const char* chosen = std::getenv("OMOS_SOCKET"); chosen != nullptr && *chosen != 0) {
    path.add(*chosen == '/' ? "" : "./").add(chosen);
    return;
  }
  char piece[64];
  const char* runtime = std::getenv("XDG_RUNTIME_DIR");
  struct stat status{};
  if (runtime != nullptr && *runtime == '/' && ::stat(runtime, &status) == 0 &&
      S_ISDIR(status.st_mode) && status.st_uid == ::geteuid()) {
    path.add(runtime).add("/omos");
  } else {
    std::snprintf(piece, sizeof piece, "/tmp/omos-%u", ::geteuid());
    path.add(piece);
  }
  path.add("/").add(bare::SocketName(request.root).text);
}

bool connect_to(char* path, Descriptor& socket) {
  sockaddr_un address{AF_UNIX, {}};
  Descriptor folder;
  if (const size_t size = std::strlen(path); size < sizeof address.sun_path) {
    std::memcpy(address.sun_path, path, size);
  } else {
    char* slash = std::strrchr(path, '/');
    *slash = 0;
    folder.reset(::open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
    *slash = '/';
    std::snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d%s", folder.number,
                  slash);
  }
  socket.reset(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  return uninterrupted([&] {
           return ::connect(socket.number, reinterpret_cast<sockaddr*>(&address), sizeof address);
         }) == 0;
}

bool is_this_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

// The daemon serves other programs too, so it must not run under this one's settings for ld.so.
char** daemon_environment() {
  size_t count = 0;
  while (environ != nullptr && environ[count] != nullptr) ++count;
  char** kept = static_cast<char**>(std::calloc(count + 1, sizeof(char*)));
  for (size_t from = 0, to = 0; kept != nullptr && from < count; ++from) {
    const auto starts = [&](const char* prefix) {
      return std::strncmp(environ[from], prefix, std::strlen(prefix)) == 0;
    };
    if (!starts("LD_") && !starts("MALLOC_") && !starts("GLIBC_TUNABLES=") && !starts("OMOS_PATH="))
      kept[to++] = environ[from];
  }
  return kept;
}

// PREFIX/lib/libomos.so leads to PREFIX/bin/omosd, which exits once a daemon listens.
void start_daemon() {
  Dl_info self{};
  ::dladdr(reinterpret_cast<void*>(&start_daemon), &self);
  char* library = self.dli_fname != nullptr ? ::realpath(self.dli_fname, nullptr) : nullptr;
  Buffer path;
  if (library != nullptr) path.add(library, std::strrchr(library, '/') - library).add("/../bin/");
  std::free(library);
  if (!path.add("omosd").is_sound()) return;

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (int number = 0; number <= STDERR_FILENO; ++number)
    ::posix_spawn_file_actions_addopen(&actions, number, "/dev/null", O_RDWR, 0);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t signals;
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

  char* const arguments[] = {path.data(), nullptr};
  char** variables = daemon_environment();
  pid_t child = 0;
  if (variables != nullptr &&
      ::posix_spawnp(&child, path.data(), &actions, &attributes, arguments, variables) == 0)
    uninterrupted([&] { return ::waitpid(child, nullptr, 0); });
  std::free(static_cast<void*>(variables));
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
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
  static_assert(Buffer::capacity >= bare::InputChecker::buffer_size);
  auto& header = *reinterpret_cast<launch::Request*>(request.data());
  add_socket_path(path, header);
  if (!path.is_sound() || !answer.is_sound())
    return fail(error, OMOS_FAILED, "%s", "out of memory");
  for (int hang_ups = 0; hang_ups < max_connections;) {
    Descriptor socket;
    if (!connect_to(path.data(), socket)) {
      start_daemon();
      if (!connect_to(path.data(), socket))
        return fail(error, OMOS_FAILED, "no daemon listens on %s: %m", path.data());
    }
    if (!is_this_user(socket.number))
      return fail(error, OMOS_FAILED, "%s belongs to another user", path.data());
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
