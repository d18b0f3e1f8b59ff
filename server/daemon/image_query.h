// One request for an image on its way through the daemon, and the answer that it gets.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <utility>

#include "cache/entry.h"
#include "proto/launch.h"
#include "server/daemon/event_loop.h"

namespace omos::daemon {

#define OMOS_REASON_NAME(id, name, meaning) name,
constexpr std::array reason_names{OMOS_REASONS(OMOS_REASON_NAME)};
#undef OMOS_REASON_NAME

inline const char* name_of(Reason reason) { return reason_names.at(static_cast<size_t>(reason)); }

struct LoadedEntry;

struct Answer {
  launch::Outcome outcome = launch::Outcome::refused;
  cache::RecordedRefusal refusal;       // unless the outcome is an image
  std::shared_ptr<LoadedEntry> loaded;  // the image, or a cached refusal
  // With Outcome::linked_file. The file stays as it is while a copy of the reservation lasts.
  std::string linked_file;
  std::shared_ptr<void> reservation;
  CompilerWarnings compiler_warnings;
};

struct ImageQuery {
  LaunchSettings launch;
  bool waits = false;                // for a build
  bool wants_prompt_answer = false;  // it does not even wait long for files to be compared
  bool in_job = false;               // the program was started under `omosctl run`
  bool checks_inputs = false;  // the client does, so the daemon checks only what the client cannot
  bool orders_builds = true;
  bool needs_full_image = false;     // a quick one will not do
  bool takes_linked_file = false;    // if the program can have no image
  bool prefers_linked_file = false;  // also to waiting for one
  // Any check of the inputs that begins after this moment is good enough for this query.
  Clock::time_point arrived = Clock::now();

  int builds_awaited = 0;
  int relinks_awaited = 0;
  bool can_have_no_image = false;
  int retries = 0;            // after errors from the cache, since it last waited for a build
  std::string changed_input;  // what made the image that it found stale
  std::vector<std::string> warnings;  // of a build that failed

  // Empty once the query is answered, or its client has gone.
  std::function<void(const ImageQuery&, const Answer&)> on_answer;
  std::function<void(const std::string& stage)> on_progress;

  bool is_launch() const { return waits || wants_prompt_answer; }  // not the daemon's own
  bool open() const { return on_answer != nullptr; }
  void answer(const Answer& answer) {
    if (open()) std::exchange(on_answer, nullptr)(*this, answer);
  }
  void miss(Reason reason, std::string message) {
    answer({launch::Outcome::miss, {reason, Status::failed, std::move(message)}});
  }
  void refuse(Reason reason, std::string message) {
    answer({launch::Outcome::refused, {reason, Status::failed, std::move(message)}});
  }
};

using ImageQueryPtr = std::shared_ptr<ImageQuery>;

}  // namespace omos::daemon
