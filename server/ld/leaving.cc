// The child shares the address space, so starting it copies nothing.
#include "server/ld/leaving.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace omos::ld {
namespace {

std::array<int, 2> lifeline;

// Its read ends when the parent's descriptors are closed, by when the parent has let go of its
// memory. It must not hold open a pipe that a build tool reads to the end.
int outlive_parent(void* old_output) {
  ::dup2(lifeline[0], STDIN_FILENO);
  if (::dup2(*static_cast<int*>(old_output), STDOUT_FILENO) < 0) ::close(STDOUT_FILENO);
  char byte = 0;
  return ::close_range(STDERR_FILENO, ~0U, 0) == 0 ? ::read(STDIN_FILENO, &byte, 1) : 0;
}

}  // namespace

QuickExit::QuickExit(const std::string& output)
    : old_output_(::open(output.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC)) {}

void QuickExit::leave() {
  constexpr long kibibytes_worth_a_child = 16 << 10;
  alignas(16) static std::array<char, 1 << 15> stack;
  static int old_output = old_output_.get();
  rusage usage{};
  if (::getrusage(RUSAGE_SELF, &usage) == 0 && usage.ru_maxrss > kibibytes_worth_a_child &&
      ::pipe(lifeline.data()) == 0 && lifeline[0] > STDERR_FILENO)
    ::clone(outlive_parent, stack.data() + stack.size(), CLONE_VM | SIGCHLD, &old_output);
  old_output_.reset();
  ::_exit(0);
}

}  // namespace omos::ld
