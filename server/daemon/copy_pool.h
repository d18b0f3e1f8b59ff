// Keeps slid copies ready for the images that are in use, within the memory budget. A launch that
// finds none slides its image itself, so nothing here is ever waited for, or fails a launch.
#pragma once

#include <list>
#include <map>
#include <optional>

#include "server/daemon/config/config.h"
#include "server/daemon/memory_cache.h"
#include "server/daemon/slid_copy.h"

namespace omos::daemon {

struct CopyForLaunch {
  Fd descriptor;
  uint64_t slide = 0;
  std::shared_ptr<const CopySource> source;
};

class CopyPool {
 public:
  // A copy goes when it has been neither made nor given out for this long.
  static constexpr auto lifetime = std::chrono::seconds(30);

  CopyPool(EventLoop& loop, const Config& config, MemoryCache& memory_cache);

  // Each copy that is ready is given out once. With `may_make`, an image's first is made now.
  std::optional<CopyForLaunch> take(const LoadedEntryPtr& image, bool may_make);
  // After a launch has been answered: prepares copies for the next ones.
  void replenish(const LoadedEntryPtr& image, bool has_run_out);
  // Drops the copies that are old or over the budget, and those of images that have gone.
  void trim();
  uint64_t memory_bytes() const { return memory_bytes_; }

  uint64_t memory_of_relinkers = 0;

 private:
  enum class State { preparing, ready, lent };
  struct Slot {
    std::shared_ptr<SlidCopy> copy;  // null until it is first ready
    State state = State::preparing;
    Clock::time_point used = Clock::now();
  };
  struct ImageCopies {
    std::shared_ptr<const CopySource> source;
    std::list<Slot> slots;  // the least recently used first
    Clock::time_point failed;
  };
  using Images = std::map<std::weak_ptr<LoadedEntry>, ImageCopies, std::owner_less<>>;

  ImageCopies* copies_of(const LoadedEntryPtr& image);
  void add_copy(const LoadedEntryPtr& image, ImageCopies& copies, bool at_once);
  void prepare(const LoadedEntryPtr& image, ImageCopies& copies, std::list<Slot>::iterator slot,
               bool at_once);
  bool make_room(uint64_t bytes, size_t count, const ImageCopies* spared);
  void drop(ImageCopies& copies, std::list<Slot>::iterator slot);

  EventLoop& loop_;
  const Config& config_;
  MemoryCache& memory_cache_;
  Images images_;
  uint64_t memory_bytes_ = 0;
  size_t count_ = 0;
  size_t max_count_;
};

}  // namespace omos::daemon
