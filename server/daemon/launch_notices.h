// What the loader is to write on standard error, ahead of its answer: see launch::Outcome::notice.
#pragma once

#include "server/daemon/cache_manager.h"

namespace omos::daemon {

class LaunchNotices {
 public:
  LaunchNotices(EventLoop& loop, const Watch& socket) : socket_(socket), timer_(loop) {}

  // One line that a terminal keeps showing, from half a second after the first stage on.
  void show_progress(const std::string& file, const std::string& stage);
  void end_progress();
  // Those that no launch has shown yet, even if a build that nobody waited for compiled the file.
  void show_warnings(const CompilerWarnings& warnings, CacheManager& cache_manager) const;

 private:
  void send(std::string_view text, uint32_t audience) const;

  const Watch& socket_;
  Timer timer_;
  std::string line_;  // empty between builds
  bool is_shown_ = false;
};

}  // namespace omos::daemon
