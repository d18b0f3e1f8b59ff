// A program of objects whose image has gone stale is probably being edited. Its launches then go to
// a relinker: a worker that stays, keeps the link in memory (server/emit/linked_program.h), and
// answers with an ordinary file for the loader to execute. That goes on until there is a new image,
// and for good where the program can have none.
//
// A relinker looks at all inputs anew for each order, and an order serves only the queries that
// came before it. So no launch gets old code.
#pragma once

#include <list>

#include "server/daemon/cache_manager.h"

namespace omos::records {
class WorkerEvent;
}

namespace omos::daemon {

struct RelinkCounts {
  uint64_t patches = 0;
  uint64_t links = 0;
};

class Relinkers {
 public:
  struct Hooks {
    std::function<void(const ImageQueryPtr&)> resolve;  // takes back a query that it cannot answer
    std::function<void(const LaunchSettings&)> on_edits_ended;  // so an image would pay
  };
  Relinkers(EventLoop& loop, const Config& config, CacheManager& cache_manager, Hooks hooks);
  ~Relinkers();

  // Whether a relinker has been asked since the last image was built.
  bool is_ahead(const LaunchSettings& launch) const;
  void note_image(const LaunchSettings& launch);
  // For an input that has changed: the next launch should find the work done. False unless the
  // program has a relinker.
  bool work_ahead(const LaunchSettings& launch);
  // False if the query has had its tries, or no worker is to be had.
  bool serve(const ImageQueryPtr& query);

  // Ends those that are idle, overdue or beyond the memory budget, and deletes what they have left.
  void trim();
  void end_all();
  uint64_t memory_bytes() const { return memory_bytes_; }  // as of the last trim
  size_t size() const { return relinkers_.size(); }
  const RelinkCounts& counts() const { return counts_; }

 private:
  struct Relinker;
  using Position = std::list<Relinker>::iterator;

  Position start(const LaunchSettings& launch);
  void send_order(Position relinker);
  void handle(Position relinker, const records::WorkerEvent& event);
  void end(Position relinker, std::string_view why);
  void enforce_memory_budget();

  EventLoop& loop_;
  const Config& config_;
  CacheManager& cache_manager_;
  Hooks hooks_;
  std::list<Relinker> relinkers_;  // the most recently used first
  std::list<Relinker> ended_;      // until they are reaped, and their files no longer run
  uint64_t memory_bytes_ = 0;
  RelinkCounts counts_;
};

}  // namespace omos::daemon
