// Writes and rotates the log. A log that cannot be written stops nothing.
#include "server/daemon/log.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <tuple>

#include "base/fd.h"

namespace omos::daemon {
namespace {

struct LogFile {
  std::string path;
  std::string predecessor;
  Fd fd;
  uint64_t limit = 1 << 20;
  bool foreground = true;

  void open() {
    fd.reset(::open(path.c_str(),
                    O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600));
    struct stat status{};
    if (::fstat(fd.get(), &status) != 0 || status.st_uid != ::geteuid()) fd.reset();
    if (fd && !foreground) ::dup2(fd.get(), STDERR_FILENO);
  }

  void make_room(size_t bytes) {
    struct stat status{};
    if (::fstat(fd.get(), &status) != 0 || status.st_size + bytes <= limit / 2) return;
    ::rename(path.c_str(), predecessor.c_str());
    open();
  }
};

LogFile log_file;

}  // namespace

void open_log(const std::string& path, bool foreground) {
  log_file.path = path;
  log_file.predecessor = path + ".1";
  log_file.foreground = foreground;
  log_file.open();
}

void limit_log(uint64_t bytes) { log_file.limit = bytes; }

void write_log(std::string line) noexcept {
  // A path may hold newlines and terminal escapes.
  std::replace_if(line.begin(), line.end(), [](unsigned char c) { return c < ' '; }, ' ');
  const time_t now = std::time(nullptr);
  tm parts{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%FT%TZ ", ::gmtime_r(&now, &parts));
  line.insert(0, stamp.data());
  line.resize(std::min<size_t>({line.size(), 4095, log_file.limit / 2 - 1}));
  line += '\n';
  log_file.make_room(line.size());
  std::ignore = ::write(log_file.fd.get(), line.data(), line.size());
  if (log_file.foreground) std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace omos::daemon
