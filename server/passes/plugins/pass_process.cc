// Starts the child, applies its changes, and says how it ended.
#include "server/passes/plugins/pass_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <new>

#include "proto/frames.h"

namespace omos {
namespace {

constexpr int child_channel = 3;
constexpr size_t kept_output = 2000;

// The worker's end, which does not block, and the child's.
std::pair<Fd, Fd> connected_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail_errno("cannot start it");
  ::fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return {Fd(ends[0]), Fd(ends[1])};
}

// A pipe rather than a socket, so that the pass can open /dev/stderr.
std::pair<Fd, Fd> output_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("cannot start it");
  ::fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return {Fd(ends[0]), Fd(ends[1])};
}

// Leaves the child none of the worker's descriptors, least of all its channel to the daemon.
void isolate(int channel, int output) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::prctl(PR_SET_NAME, "omosd-pass");
  ::dup2(::open("/dev/null", O_RDONLY), STDIN_FILENO);
  ::dup2(output, STDOUT_FILENO);
  ::dup2(output, STDERR_FILENO);
  ::dup3(channel, child_channel, O_CLOEXEC);
  ::closefrom(child_channel + 1);
  std::setvbuf(stdout, nullptr, _IONBF, 0);  // so that a crash loses nothing
  std::set_new_handler(nullptr);
}

class PassProcess {
 public:
  PassProcess(const PluginPass& pass, ImageEditor& editor, ModuleFiles& files)
      : editor_(editor), files_(files) {
    Fd their_channel;
    Fd their_output;
    std::tie(channel_, their_channel) = connected_pair();
    std::tie(output_, their_output) = output_pipe();
    id_ = ::fork();
    if (id_ < 0) fail_errno("cannot start it");
    if (id_ != 0) return;
    isolate(their_channel.get(), their_output.get());
    ::signal(SIGSEGV, SIG_DFL);  // a sanitizer's handler would take the pass's crash for ours
    host_pass(pass, editor, child_channel);
  }
  PassProcess(const PassProcess&) = delete;
  PassProcess& operator=(const PassProcess&) = delete;
  ~PassProcess() {
    if (id_ == 0) return;
    ::kill(id_, SIGKILL);
    reap();
  }

  // There is no time limit here: at build-time-limit the daemon kills the worker's process group.
  void serve() {
    while (!has_finished_ && (channel_ || output_)) {
      std::array<pollfd, 2> watched{{{channel_.get(), POLLIN}, {output_.get(), POLLIN}}};
      if (::poll(watched.data(), watched.size(), -1) < 0 && errno != EINTR)
        fail_errno("cannot wait for it");
      read_output();
      read_messages();
    }
    if (has_finished_) return;
    const int status = reap();
    if (WIFEXITED(status))
      fail("it exited with status {} instead of returning", WEXITSTATUS(status));
    // Someone else, such as the kernel when memory is short, sends these. Another try may work.
    const int signal = WTERMSIG(status);
    if (signal == SIGKILL || signal == SIGTERM)
      throw Error(Status::failed, fmt::format("it was ended: {}", ::strsignal(signal)));
    fail("it crashed: {}", ::strsignal(signal));
  }

  // The end of what the pass has printed, without the last newline.
  std::string printed() {
    read_output();
    std::erase(printed_, '\0');
    return printed_.substr(0, printed_.find_last_not_of('\n') + 1);
  }

 private:
  int reap() {
    int status = 0;
    while (::waitpid(id_, &status, 0) < 0 && errno == EINTR) continue;
    id_ = 0;
    return status;
  }

  void read_output() {
    std::array<char, 64 << 10> piece;  // all that a pipe holds
    const ssize_t count = output_ ? ::read(output_.get(), piece.data(), piece.size()) : 0;
    if (count == 0) output_.reset();
    if (count > 0) printed_.append(piece.data(), count);
    if (printed_.size() > kept_output) printed_.erase(0, printed_.size() - kept_output);
  }

  void read_messages() {
    if (!channel_) return;
    while (const std::optional<std::string> frame = reader_.read(channel_.get()))
      apply(load<PassMessage>(bytes_of(*frame)), frame->substr(sizeof(PassMessage)));
    if (reader_.ended()) channel_.reset();
  }

  void apply(const PassMessage& message, const std::string& text) {
    using Kind = PassMessage::Kind;
    switch (message.kind) {
      case Kind::write:
        return editor_.write({message.subject}, bytes_of(text));
      case Kind::allocate_code:
        editor_.allocate_code(message.amount);
        return;
      case Kind::allocate_data:
        editor_.allocate_data(message.amount);
        return;
      case Kind::count:
        return editor_.count(message.subject, text, message.amount);
      case Kind::depend_on:
        files_.note(InputKind::content, text);
        send_frame(channel_.get(), "");
        return;
      case Kind::failed:
        fail("{}", text);
      case Kind::finished:
        has_finished_ = true;
        return;
    }
    fail("it wrote to a descriptor that is not its own");
  }

  ImageEditor& editor_;
  ModuleFiles& files_;
  pid_t id_ = 0;
  Fd channel_;
  Fd output_;
  FrameReader reader_;
  std::string printed_;
  bool has_finished_ = false;
};

}  // namespace

void run_in_child(const PluginPass& pass, ImageEditor& editor, ModuleFiles& files) {
  PassProcess process(pass, editor, files);
  try {
    process.serve();
  } catch (const Error& error) {
    const std::string printed = process.printed();
    if (printed.empty()) throw;
    throw Error(error.status(), fmt::format("{}\nThe pass printed:\n{}", error.what(), printed),
                error.number());
  }
  if (const std::string printed = process.printed(); !printed.empty())
    std::fprintf(stderr, "the pass %s printed:\n%s\n", pass.name.c_str(), printed.c_str());
}

}  // namespace omos
