// MAKEFLAGS names the pipe as --jobserver-auth=READ,WRITE or --jobserver-auth=fifo:PATH.
#include "server/link/jobserver.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/inputs.h"
#include "base/text.h"

namespace omos::linker {
namespace {

// The pipe is opened anew, so that it can be read without waiting while others wait on it.
Fd open_pipe(const std::string& make_flags) {
  std::string address;
  for (const std::string& flag : split(make_flags, " "))
    if (flag.starts_with("--jobserver-auth=") || flag.starts_with("--jobserver-fds="))
      address = flag.substr(flag.find('=') + 1);
  std::string path;
  if (address.starts_with("fifo:")) {
    path = address.substr(5);
  } else if (const std::vector<std::string> ends = split(address, ","); ends.size() == 2) {
    // make 4.3 closes them for a rule without `+`, and the numbers may since mean other files.
    path = "/proc/self/fd/" + ends[0];
    if (stamp_of(path).inode != stamp_of("/proc/self/fd/" + ends[1]).inode) return {};
  }
  if (path.empty() || !S_ISFIFO(stamp_of(path).mode)) return {};
  return Fd(::open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
}

}  // namespace

JobTokens::JobTokens(const std::string& make_flags, size_t wanted)
    : pipe_(wanted != 0 ? open_pipe(make_flags) : Fd()), tokens_(wanted, '+') {
  if (pipe_) tokens_.resize(std::max<ssize_t>(::read(pipe_.get(), tokens_.data(), wanted), 0));
}

JobTokens::~JobTokens() {
  if (pipe_ && !tokens_.empty()) std::ignore = ::write(pipe_.get(), tokens_.data(), tokens_.size());
}

}  // namespace omos::linker
