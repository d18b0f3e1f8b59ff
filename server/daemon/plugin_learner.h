// Learns what programs open, from the calls of dlopen that they report as left to ld.so, and has
// those prelinked on idle time.
//
// Openings that are learned together become one set, so that a program which opens forty small
// plugins asks once. A large opening is a set by itself, and so costs other scripts nothing.
#pragma once

#include "proto/plugin_requests.h"
#include "server/daemon/plugin_sets.h"

namespace omos::daemon {

class PluginLearner {
 public:
  PluginLearner(EventLoop& loop, const Config& config, CacheManager& cache_manager,
                ImageProvider& provider, PluginSets& sets)
      : config_(config),
        cache_manager_(cache_manager),
        provider_(provider),
        sets_(sets),
        quiet_(loop) {}

  // `report` is a launch::OpeningReport with all that follows it. Throws if it is malformed.
  void learn(const PluginHost& host, uint64_t opened, std::string_view report);
  // Orders what is due without waiting for more, as for a daemon that is about to be stopped.
  void order_now();
  bool is_busy() const { return quiet_.pending(); }

  // The host's plugins: those of its sets, and why any other is not prelinked.
  std::vector<control::ReportedPlugin> describe(const PluginHost& host);
  uint64_t misses() const { return misses_; }

 private:
  struct Sighting {
    std::vector<launch::ScopeMember> members;
    launch::OpeningReport report{};
    uint64_t opened = 0;
    uint64_t number = 0;  // sightings are batched in the order in which they first came
    uint64_t count = 0;
    bool is_due = false;                // it was seen since it was last judged
    std::string reason;                 // why it has no set
    std::optional<LaunchSettings> set;  // that was last ordered for it
    int orders = 0;
    Clock::time_point next_order;
  };
  struct File {
    std::string path;
    std::optional<FileStamp> stamp;  // found in this round
  };
  struct Host {
    // Scopes share most of their files.
    std::map<uint64_t, File> files;  // by id
    size_t bytes = 0;
    Clock::time_point last_report;
    std::map<uint64_t, Sighting> sightings;  // by a sum of the opening
    bool keeps_slots = false;                // of those that are due
    bool has_due = false;

    const FileStamp& stamp_of(uint64_t id);
    void forget_stamps();
  };

  void make_room(const PluginHost& host);
  void order_sets(const PluginHost& host, Host& seen);
  bool has_set(const Sighting& sighting);
  std::optional<uint64_t> size_if_worth_building(Sighting& sighting, Host& seen);
  void order(const PluginHost& host, const std::vector<Sighting*>& batch, bool keeps_slots);

  const Config& config_;
  CacheManager& cache_manager_;
  ImageProvider& provider_;
  PluginSets& sets_;
  Timer quiet_;
  std::map<PluginHost, Host> hosts_;
  uint64_t misses_ = 0;
};

}  // namespace omos::daemon
