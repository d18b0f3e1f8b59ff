// The cache's sets of prelinked plugins, by the image that they serve. A set is an entry like any
// other, so it is stored, verified, pinned and evicted like one, under its program's file.
#pragma once

#include "proto/image_report.pb.h"
#include "server/daemon/image_provider.h"

namespace omos::daemon {

// An image, as far as its plugins care.
struct PluginHost {
  std::string file;
  std::string key;  // of its records::PluginHost

  auto operator<=>(const PluginHost&) const = default;
  // What selects the set of these learned openings, or else the one that the blueprint names.
  LaunchSettings set(const std::string& openings = "") const;
};

class PluginSets {
 public:
  PluginSets(CacheManager& cache_manager, ImageProvider& provider);

  // Gives what follows the Reply to launch::Verb::find_plugins. If the process `waits`, that is
  // once the plugins that its blueprint names are built.
  void find(const PluginHost& host, uint64_t file, bool waits,
            const std::function<void(const std::string&)>& answer);
  // Builds the set of named plugins, unless it is there and fresh. Without `done`, on idle time.
  void build_named(const PluginHost& host, const Action& done = nullptr);
  bool names_plugins(const PluginHost& host) { return catalog_of(host).names_plugins; }
  // Those with a file that has changed. What else they hold will be learned again.
  void evict_stale(const PluginHost& host);

  // The most recently used version of each.
  std::vector<control::ReportedPlugin> describe(const PluginHost& host);
  uint64_t count_plugins();  // that are prelinked in any set
  uint64_t hits() const { return hits_; }

 private:
  struct Set {
    LaunchSettings launch;
    std::vector<uint64_t> opened;  // the files with which its openings start
  };
  struct Catalog {
    std::vector<Set> sets;  // the most recently used first
    bool names_plugins = false;
  };
  struct Search;

  const Catalog& catalog_of(const PluginHost& host);
  void open_sets(const PluginHost& host, uint64_t file,
                 const std::function<void(const std::string&)>& answer);
  std::string paths_of(const LoadedEntry& set);
  void note_published(const cache::Entry& entry);
  void enforce_limits(const cache::Entry& newest);

  CacheManager& cache_manager_;
  ImageProvider& provider_;
  std::map<PluginHost, Catalog> catalogs_;
  std::pair<uint64_t, uint64_t> version_;  // of the cache, when they were read
  uint64_t hits_ = 0;
};

}  // namespace omos::daemon
