// The daemon is started by whichever program needs it first. It then serves all others, so it
// resets what it has inherited from that one, and makes sure that it is the only daemon.
#include "server/daemon/startup.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "base/files.h"
#include "base/variables.h"
#include "proto/folders.h"

namespace omos::daemon {
namespace {

constexpr int first_activated_fd = 3;
constexpr int claim_attempts = 1500;
constexpr useconds_t claim_pause_us = 10'000;

void drop_variables(char** arguments) {
  bool must_restart = false;
  char** kept = environ;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    must_restart |= launch::affects_startup(*variable);
    if (launch::is_for_daemon(*variable))
      *kept++ = *variable;
    else
      ::explicit_bzero(*variable, std::strlen(*variable));  // /proc/PID/environ shows the strings
  }
  *kept = nullptr;
  if (!must_restart) return;
  ::execv(real_path("/proc/self/exe").c_str(), arguments);
  fail_errno("cannot start again with a clean environment");
}

int activated_socket_count() {
  if (variable("LISTEN_PID") != std::to_string(::getpid())) return 0;
  return std::clamp<long>(std::strtol(variable("LISTEN_FDS").c_str(), nullptr, 10), 0, 16);
}

void close_inherited_descriptors() {
  const int first = first_activated_fd + activated_socket_count();
  if (::close_range(first, ~0U, 0) != 0)
    for (const std::string& name : list_folder("/proc/self/fd"))
      if (const int fd = std::stoi(name); fd >= first) ::close(fd);
  // A socket must not become standard output because that was closed.
  for (int fd = 0; fd <= STDERR_FILENO; ++fd)
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
}

void reset_signals() {
  for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  ::alarm(0);
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
}

// As far as an ordinary user may; failures leave things as they were.
void reset_limits() {
  const auto set = [](auto resource, rlim_t wanted) {
    rlimit limit{};
    ::getrlimit(resource, &limit);
    limit.rlim_cur = std::min(wanted, limit.rlim_max);
    ::setrlimit(resource, &limit);
  };
  for (const auto resource : {RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE})
    set(resource, RLIM_INFINITY);
  set(RLIMIT_NOFILE, 65536);
  set(RLIMIT_STACK, 8 << 20);
  cpu_set_t all;
  std::memset(&all, 0xff, sizeof all);
  ::sched_setaffinity(0, sizeof all, &all);
  ::personality(PER_LINUX);
  ::prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0);
  ::umask(077);
}

void adopt_activated(Sockets& sockets) {
  for (int fd = first_activated_fd; fd < first_activated_fd + activated_socket_count(); ++fd) {
    int type = 0;
    socklen_t size = sizeof type;
    if (::getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) != 0) fail_errno("LISTEN_FDS: {}", fd);
    ::fcntl(fd, F_SETFD, FD_CLOEXEC);
    ::fcntl(fd, F_SETFL, O_NONBLOCK);
    (type == SOCK_SEQPACKET ? sockets.launch : sockets.control).reset(fd);
  }
  sockets.activated = static_cast<bool>(sockets.launch);
  sockets.control_activated = static_cast<bool>(sockets.control);
  for (const char* name : {"LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"}) ::unsetenv(name);
}

// An earlier daemon or a service manager may have left a socket that nobody listens on, or a link
// to one that is gone or dead. Any other file is not ours to remove.
void remove_dead_socket(const std::string& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return;
  if (status.st_uid != ::geteuid()) fail("{} belongs to another user", path);
  if (const FileStamp target = stamp_of(path); target.present() && !S_ISSOCK(target.mode))
    fail("{} is in the way, and is not a socket; remove it, or set OMOS_SOCKET", path);
  ::unlink(path.c_str());
}

Fd listen_at(const std::string& path, int type) {
  remove_dead_socket(path);
  Fd socket(::socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const mode_t mask = ::umask(0177);
  const bool bound = bind_to(socket.get(), path);
  ::umask(mask);
  if (!bound || ::listen(socket.get(), SOMAXCONN) != 0) fail_errno("cannot listen at {}", path);
  return socket;
}

// A full queue also means that somebody listens.
bool someone_listens(const std::string& path) {
  const Fd socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!connect_to(socket.get(), path)) {
    if (errno == EPROTOTYPE) fail("{} is another program's socket; set OMOS_SOCKET", path);
    return errno == EAGAIN;
  }
  if (!peer_is_this_user(socket.get())) fail("{} belongs to another user's daemon", path);
  return true;
}

Fd open_lock(const std::string& path) {
  Fd lock = open_file(path, O_RDWR | O_CREAT | O_NOFOLLOW);
  struct stat status{};
  if (::fstat(lock.get(), &status) != 0 || status.st_uid != ::geteuid())
    fail("{} belongs to another user", path);
  return lock;
}

}  // namespace

void reset_inherited_state(char** arguments) {
  reset_signals();
  reset_limits();
  close_inherited_descriptors();
  drop_variables(arguments);
}

void Sockets::adopt_as_own() const {
  for (const Fd* socket : {&launch, &control}) ::listen(socket->get(), SOMAXCONN);
}

bool Sockets::reachable() const {
  const FileStamp stamp = stamp_of(path);
  return activated || (stamp.device == launch_stamp.device && stamp.inode == launch_stamp.inode);
}

void Sockets::withdraw() {
  if (reachable()) {
    if (!activated) ::unlink(path.c_str());
    if (!control_activated) ::unlink(control_socket_path(path).c_str());
  }
  ::flock(lock.get(), LOCK_UN);
}

// Only the holder of the lock binds. A loser waits until the winner listens or, if that one is
// leaving, until it can have the lock itself. The launch socket comes last, as the sign of
// readiness.
std::optional<Sockets> claim_sockets(const std::string& path) {
  Sockets sockets{path};
  adopt_activated(sockets);
  make_own_folder(folder_of(path));
  sockets.lock = open_lock(path + ".lock");
  for (int attempt = 0;; ++attempt) {
    const bool won = ::flock(sockets.lock.get(), LOCK_EX | LOCK_NB) == 0;
    if (!sockets.activated && someone_listens(path)) return std::nullopt;
    if (won) break;
    if (attempt == claim_attempts) fail("another daemon holds {}.lock but does not listen", path);
    ::usleep(claim_pause_us);
  }
  if (!sockets.control) sockets.control = listen_at(control_socket_path(path), SOCK_STREAM);
  if (!sockets.launch) sockets.launch = listen_at(path, SOCK_SEQPACKET);
  sockets.launch_stamp = stamp_of(path);
  return sockets;
}

void detach() {
  const Fd nothing = open_file("/dev/null", O_RDWR);
  // Before the caller goes on, so that a signal to its process group cannot hit the daemon. This
  // fails in a group's leader, and is repeated for that case.
  ::setsid();
  const pid_t child = ::fork();
  if (child < 0) fail_errno("cannot fork");
  if (child > 0) std::_Exit(0);
  ::setsid();
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) ::dup2(nothing.get(), fd);
}

}  // namespace omos::daemon
