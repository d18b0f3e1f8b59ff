// That a warning has been shown is a record in the store of derived files, like its object.
#include "server/daemon/launch_notices.h"

#include <sys/socket.h>

#include <algorithm>

namespace omos::daemon {
namespace {

constexpr auto notice_quiet_time = std::chrono::milliseconds(500);
constexpr std::string_view clear_line = "\r\x1b[K";
constexpr size_t max_line_size = 79;
// The answer must still fit into the socket's buffer.
constexpr size_t max_warnings_size = 48 << 10;

}  // namespace

void LaunchNotices::send(std::string_view text, uint32_t audience) const {
  const launch::Reply header{launch::magic, launch::version, launch::Outcome::notice, {}, audience};
  const std::string message = std::string(record_text(header)) += text;
  ::send(socket_.fd(), message.data(), message.size(), MSG_NOSIGNAL);
}

void LaunchNotices::show_progress(const std::string& file, const std::string& stage) {
  const bool is_first = line_.empty();
  line_ = fmt::format("omos: {:.30}: {}", omos::name_of(file), stage).substr(0, max_line_size);
  std::ranges::replace_if(line_, [](unsigned char byte) { return byte < ' '; }, '?');
  if (timer_.pending() && !is_first) return;
  timer_.start(is_first ? notice_quiet_time : notice_quiet_time / 10, [this] {
    if (line_.empty()) return;
    is_shown_ = true;
    send(std::string(clear_line) + line_, launch::only_for_terminal);
  });
}

void LaunchNotices::end_progress() {
  line_.clear();
  if (std::exchange(is_shown_, false)) send(clear_line, launch::only_for_terminal);
}

void LaunchNotices::show_warnings(const CompilerWarnings& warnings,
                                  CacheManager& cache_manager) const {
  std::string text;
  for (const auto& [object, warning] : warnings) {
    const cache::DerivedKey key = cache::DerivedKey("shown").add(object, warning);
    try {
      const cache::DerivedFiles store = cache_manager.store().derived();
      if (store.find(key)) continue;
      store.save(key, "");
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it will be shown once more
    }
    text += warning;
  }
  if (text.size() > max_warnings_size)
    text.replace(text.rfind('\n', max_warnings_size) + 1, text.npos,
                 "omos: there are more warnings; omosctl check shows them all\n");
  if (!text.empty()) send(text, 0);
}

}  // namespace omos::daemon
