// A whole daemon in the test's own thread, with real files and sockets in a scratch folder. Time
// passes, background work is done and builds end only when the test says so.
#pragma once

#include <sys/resource.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <deque>

#include "base/files.h"
#include "server/daemon/daemon.h"

namespace omos::daemon {

using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;

// A worker that the daemon has started.
struct FakeBuild {
  BuildTask task;
  StageCallback report_stage;
  std::vector<cache::Dependency> inputs;  // its file, as it was at the start
  Clock::duration time_used{};
  std::optional<WorkerExit> exit;
  bool was_killed = false;
  bool is_brief = false;  // so that it keeps the normal priority
  bool is_quick = false;  // its image
};

// What a client has been told so far.
struct ClientView {
  std::optional<launch::Outcome> outcome;
  cache::RecordedRefusal refusal;
  std::string built_from;  // the digest of the file, for an image
  std::vector<std::string> stages;
  bool is_quick = false;

  bool is_waiting() const { return !outcome; }
  bool has_image() const { return outcome == launch::Outcome::image; }
  bool missed(Reason reason) const {
    return outcome == launch::Outcome::miss && refusal.reason == reason;
  }
  bool was_refused(Reason reason) const {
    return outcome == launch::Outcome::refused && refusal.reason == reason;
  }
};

class TestDaemon {
 public:
  TestDaemon();
  ~TestDaemon();

  std::string path(const std::string& name) const { return path_from(folder_.path(), name); }
  // Files that a launch names are made if need be.
  void write(const std::string& name, std::string_view content) const;

  // A launch that waits for its image, and one that would rather fall back.
  const ClientView& wait_for(const std::string& name) { return ask(name, {.waits = true}); }
  const ClientView& launch(const std::string& name) {
    return ask(name, {.wants_prompt_answer = true});
  }
  const ClientView& ask(const std::string& name, ImageQuery query);

  void pass(Clock::duration time);
  void finish_background_work();

  // The ways in which a build ends. A refusal is of the kind that lets the launch fall back.
  void succeed(FakeBuild& build, size_t region_size = 100);
  void refuse(FakeBuild& build, Reason reason, int error_number = 0);
  void end(FakeBuild& build, WorkerExit exit);
  // Leaves an image of the file in the cache.
  void build_image_of(const std::string& name, size_t region_size = 100);

  const BuildCounts& counts() const { return daemon->provider.counts(); }
  CacheManager& cache_manager() const { return daemon->cache_manager; }
  Config& config() const { return daemon->config; }
  bool is_on_spare_folder() const { return cache_manager().folder() != path("cache"); }

 private:
  FakeClock clock_;
  ScratchFolder folder_;
  std::deque<ClientView> clients_;

 public:
  std::deque<FakeBuild> builds;  // in the order of their start
  bool builds_fixed_images = false;
  std::unique_ptr<Daemon> daemon;
};

// Meanwhile this process can open no descriptor.
class NoDescriptors {
 public:
  NoDescriptors() {
    ::getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit none{0, before_.rlim_max};
    ::setrlimit(RLIMIT_NOFILE, &none);
  }
  ~NoDescriptors() { ::setrlimit(RLIMIT_NOFILE, &before_); }

 private:
  rlimit before_{};
};

}  // namespace omos::daemon
