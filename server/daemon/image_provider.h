// A launch must get its image quickly, and must never get one that was built from an old file. This
// class answers its query: it finds the cached entry, makes sure that the inputs are unchanged and
// the regions undamaged, and otherwise has a new image built.
//
// The rule that keeps launches from ever seeing an old file: each input is found unchanged by a
// check, or by a build, that began after the query arrived. A launching process compares stamps
// itself, so for its queries the daemon checks only the inputs for which stamps are not enough.
//
// A large program first gets a quick image (server/pipeline/quick_image.h). Once that is in use,
// the full one is built on idle time, and replaces it: the upgrade. Likewise a program that is
// being edited runs from a linked file (relinkers.h), until its image has caught up.
#pragma once

#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "server/daemon/builds.h"
#include "server/daemon/launch_counts.h"
#include "server/daemon/relinkers.h"

namespace omos::daemon {

struct BuildCounts {
  uint64_t completed = 0;  // without upgrades, and like the next two without plugins
  uint64_t failed = 0;
  uint64_t discarded = 0;
};

class ImageProvider {
 public:
  // `may_build` is asked before each build is ordered. If it says no, the query stays open.
  ImageProvider(EventLoop& loop, const Config& config, CacheManager& cache_manager,
                StartWorker start_worker, std::function<bool()> may_build);

  void resolve(const ImageQueryPtr& query);

  std::function<void(const cache::Entry&)> on_published = [](const cache::Entry&) {};

  Builds& builds() { return builds_; }
  Relinkers& relinkers() { return relinkers_; }
  const Relinkers& relinkers() const { return relinkers_; }
  LaunchCounts& launch_counts() { return launch_counts_; }
  const BuildCounts& counts() const { return counts_; }
  const char* huge_page_source() const { return opener_.huge_page_source(); }
  // The last failure that was not worth caching, if any.
  const cache::RecordedRefusal* recent_failure(const LaunchSettings& launch) const;

 private:
  struct FullCheck;
  // Keeps launches that do not wait from ordering a failing build again and again. It counts until
  // its pause is over or one of the inputs changes.
  struct RecentFailure {
    cache::RecordedRefusal refusal;
    std::vector<cache::Dependency> dependencies;
    Clock::time_point until;
    int count = 0;
    std::optional<std::string> working_folder;  // if the build may succeed in another
  };

  void look_up(const ImageQueryPtr& query);
  cache::QuickCheck check_inputs(LoadedEntry& loaded, const ImageQuery& query);
  LoadedEntryPtr stand_in_for(const LoadedEntry& loaded, const ImageQuery& query);
  void serve(const LoadedEntryPtr& loaded, ImageQuery& query);
  void start_full_check(const LoadedEntryPtr& loaded, const ImageQueryPtr& query,
                        const cache::QuickCheck& quick_check);
  void apply_full_check(const LoadedEntryPtr& loaded, FullCheck& check);
  void await_full_check(LoadedEntry& loaded, const ImageQueryPtr& query);
  void answer_overdue_queries();

  void need_build(const ImageQueryPtr& query);
  std::optional<cache::RecordedRefusal> why_not_build(const ImageQuery& query);
  void catch_up(const LaunchSettings& launch);
  void order_upgrade(const LaunchSettings& launch);
  void on_build_end(Build& build, BuildEnd& end);
  bool is_worth_repeating(const Build& build, const BuildEnd& end);
  void repeat(Build& build, const BuildEnd& end);
  bool lost_derived_files(const Build& build, const cache::Entry& entry);
  void publish(Build& build, TaskResult& result);
  void open_regions(Build& build, const LoadedEntryPtr& loaded, const LoadedEntryPtr& stand_in);
  void report_failure(Build& build, const BuildEnd& end);

  EventLoop& loop_;
  const Config& config_;
  CacheManager& cache_manager_;
  std::function<bool()> may_build_;
  cache::RegionOpener opener_;
  Builds builds_;
  Relinkers relinkers_;
  BuildCounts counts_;
  LaunchCounts launch_counts_{cache_manager_};
  std::deque<ImageQueryPtr> prompt_queries_;  // that wait for a full check, oldest first
  Timer prompt_timer_;
  // By id: quick images that are served until their successors' regions are open.
  std::unordered_map<std::string, LoadedEntryPtr> stand_ins_;
  std::unordered_map<std::string, RecentFailure> recent_failures_;
  std::unordered_set<std::string>
      depends_on_folder_;  // keys whose last image depended on the working folder
};

}  // namespace omos::daemon
