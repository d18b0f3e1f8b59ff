// Answers queries: finds the entry, makes sure that it is fresh and whole, or has one built.
//
// The rule that keeps launches from ever seeing an old file: each input is found unchanged by a
// check, or by a build, that began after the query arrived. A launching process compares stamps
// itself, so for its queries the daemon checks only the inputs for which stamps are not enough.
#pragma once

#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "server/daemon/builds.h"

namespace omos::daemon {

struct BuildCounts {
  uint64_t completed = 0;
  uint64_t failed = 0;
  uint64_t discarded = 0;
};

class ImageProvider {
 public:
  // `may_build` is asked before each build is ordered. If it says no, the query stays open.
  ImageProvider(EventLoop& loop, const Config& config, CacheManager& cache_manager,
                std::function<bool()> may_build);

  void resolve(const ImageQueryPtr& query);

  Builds& builds() { return builds_; }
  const BuildCounts& counts() const { return counts_; }
  const char* huge_page_source() const { return opener_.huge_page_source(); }
  // The last failure that was not worth caching, if any.
  const cache::Refusal* setback(const LaunchSettings& launch) const;

 private:
  struct Examination;
  // Keeps launches that do not wait from starting a hopeless build again and again.
  struct Setback {
    cache::Refusal refusal;
    std::vector<cache::Dependency> dependencies;
    Clock::time_point until;
    int count = 0;
    std::optional<std::string> working_folder;  // if it holds only there
  };

  void look_up(const ImageQueryPtr& query);
  cache::QuickCheck check_inputs(LoadedEntry& loaded, const ImageQuery& query);
  void serve(const LoadedEntryPtr& loaded, ImageQuery& query);
  void examine(const LoadedEntryPtr& loaded, const ImageQueryPtr& query,
               const cache::QuickCheck& quick_check);
  void conclude(const LoadedEntryPtr& loaded, Examination& examination);
  void await_examination(LoadedEntry& loaded, const ImageQueryPtr& query);
  void dismiss_impatient();

  void need_build(const ImageQueryPtr& query);
  std::optional<cache::Refusal> objection_to_build(const ImageQuery& query);
  void on_build_end(Build& build, BuildEnd& end);
  bool spoiled(const Build& build, const BuildEnd& end);
  bool lost_derived_files(const Build& build, const cache::Entry& entry);
  void publish(Build& build, TaskResult& result);
  void report_failure(Build& build, const BuildEnd& end);

  EventLoop& loop_;
  const Config& config_;
  CacheManager& cache_manager_;
  std::function<bool()> may_build_;
  cache::RegionOpener opener_;
  Builds builds_;
  BuildCounts counts_;
  std::deque<ImageQueryPtr> impatient_;
  Timer impatience_;
  std::unordered_map<std::string, Setback> setbacks_;
  std::unordered_set<std::string> depends_on_folder_;  // keys whose last image did
};

}  // namespace omos::daemon
