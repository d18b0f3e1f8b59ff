// Decides when slid copies are made, slid again and dropped.
#include "server/daemon/copy_pool.h"

#include <sys/resource.h>

#include <algorithm>
#include <csignal>

#include "server/daemon/log.h"

namespace omos::daemon {
namespace {

// Sliding this much takes about as long as handing the work to another thread.
constexpr uint64_t most_bytes_at_once = 512 << 10;
// Copies that long-lived processes hold should not be looked at after every launch.
constexpr int max_looks = 16;
constexpr size_t max_preparing = 4;

std::vector<int> descriptors_of(const std::vector<RegionPtr>& regions) {
  std::vector<int> descriptors;
  descriptors.reserve(regions.size());
  for (const RegionPtr& region : regions) descriptors.push_back(region->fd.get());
  return descriptors;
}

}  // namespace

CopyPool::CopyPool(EventLoop& loop, const Config& config, MemoryCache& memory_cache)
    : loop_(loop), config_(config), memory_cache_(memory_cache) {
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  max_count_ = std::min<rlim_t>(descriptors.rlim_cur / 16, 1024);  // each takes two
  loop.on_signal(SIGIO, [] {});  // sent if somebody opens a copy in the instant of its lease
}

// Null if the image needs no copies, or none can be made for now.
CopyPool::ImageCopies* CopyPool::copies_of(const LoadedEntryPtr& image) {
  if (image->entry.copy_plan.empty() || image->regions.empty()) return nullptr;
  auto found = images_.find(image);
  if (found == images_.end()) {
    found = images_.emplace(image, ImageCopies{}).first;
    try {
      found->second.source =
          std::make_shared<CopySource>(image->entry.copy_plan, descriptors_of(image->regions));
    } catch (const Error& error) {
      log("{}: {}", image->entry.launch.file, error.what());
      found->second.failed = Clock::now();
    }
  }
  return found->second.failed == Clock::time_point() ? &found->second : nullptr;
}

std::optional<CopyForLaunch> CopyPool::take(const LoadedEntryPtr& image, bool may_make) {
  if (!may_make && !images_.contains(image)) return std::nullopt;
  ImageCopies* copies = copies_of(image);
  if (copies == nullptr) return std::nullopt;
  std::list<Slot>& slots = copies->slots;
  if (may_make && slots.empty()) add_copy(image, *copies, true);
  // The latest, so that those which a burst has left behind grow old.
  const auto ready = std::ranges::find(slots.rbegin(), slots.rend(), State::ready, &Slot::state);
  if (ready == slots.rend()) return std::nullopt;
  const auto slot = std::prev(ready.base());
  CopyForLaunch taken{slot->copy->take_descriptor(), slot->copy->slide(), copies->source};
  *slot = {slot->copy, State::lent};
  slots.splice(slots.end(), slots, slot);
  if (!copies->source->plan.is_reusable()) drop(*copies, slot);
  return taken;
}

void CopyPool::replenish(const LoadedEntryPtr& image, bool has_run_out) {
  ImageCopies* copies = copies_of(image);
  if (copies == nullptr) return;
  std::list<Slot>& slots = copies->slots;
  const bool is_small = copies->source->plan.memory_bytes() <= most_bytes_at_once;
  // The last was lent just now, and the ones before it are the likeliest to be back.
  std::vector<std::list<Slot>::iterator> returned;
  int looks = 0;
  for (auto slot = slots.end(); slot != slots.begin() && looks < max_looks;) {
    --slot;
    if (slot->state != State::lent) continue;
    ++looks;
    if ((looks > 1 || has_run_out) && slot->copy->is_unused()) returned.push_back(slot);
  }
  for (const auto slot : returned) prepare(image, *copies, slot, is_small);

  const size_t preparing = std::ranges::count(slots, State::preparing, &Slot::state);
  const size_t coming = preparing + std::ranges::count(slots, State::ready, &Slot::state);
  if (coming == 0 || (has_run_out && returned.empty() && preparing < max_preparing))
    add_copy(image, *copies, false);
}

void CopyPool::add_copy(const LoadedEntryPtr& image, ImageCopies& copies, bool at_once) {
  const uint64_t bytes = copies.source->plan.memory_bytes();
  if (!make_room(bytes, 1, &copies)) return;
  memory_bytes_ += bytes;
  ++count_;
  prepare(image, copies, copies.slots.emplace(copies.slots.end()), at_once);
}

// A slot that is being prepared is never dropped, and so neither is its ImageCopies.
void CopyPool::prepare(const LoadedEntryPtr& image, ImageCopies& copies,
                       std::list<Slot>::iterator slot, bool at_once) {
  slot->state = State::preparing;
  const auto failure = std::make_shared<std::string>();
  const auto work = [&copy = slot->copy, source = copies.source, failure,
                     regions = slot->copy ? std::vector<RegionPtr>() : image->regions] {
    try {
      if (!copy) {
        copy = std::make_shared<SlidCopy>(source, descriptors_of(regions));
        if (!copy->is_unused()) fail("this kernel grants no leases; see fs.leases-enable");
      }
      copy->prepare();
    } catch (const std::exception& error) {
      *failure = error.what();
    }
  };
  const auto done = [this, image, &copies, slot, failure] {
    slot->state = State::ready;
    if (failure->empty()) return;
    log("launches of {} slide it themselves: {}", image->entry.launch.file, *failure);
    copies.failed = Clock::now();
    drop(copies, slot);
  };
  if (!at_once) return loop_.in_background(work, done);
  work();
  done();
}

// Drops the least recently used copies of other images. The copies of regions come first, and then
// the relinkers.
bool CopyPool::make_room(uint64_t bytes, size_t count, const ImageCopies* spared) {
  const uint64_t taken = memory_cache_.memory_bytes() + memory_of_relinkers;
  const uint64_t budget = config_.memory_budget - std::min(config_.memory_budget, taken);
  if (bytes > budget) return false;
  while (memory_bytes_ + bytes > budget || count_ + count > max_count_) {
    ImageCopies* owner = nullptr;
    std::list<Slot>::iterator oldest;
    for (auto& [image, copies] : images_) {
      const auto slot = std::ranges::find_if(
          copies.slots, [](const Slot& each) { return each.state != State::preparing; });
      if (&copies == spared || slot == copies.slots.end()) continue;
      if (owner == nullptr || slot->used < oldest->used) owner = &copies, oldest = slot;
    }
    // Images that took each other's room by turns would pay for a new copy at every launch.
    constexpr auto least_age = std::chrono::seconds(2);
    if (owner == nullptr || (spared != nullptr && Clock::now() < oldest->used + least_age))
      return false;
    drop(*owner, oldest);
  }
  return true;
}

// A process that maps the copy keeps it, unchanged.
void CopyPool::drop(ImageCopies& copies, std::list<Slot>::iterator slot) {
  memory_bytes_ -= copies.source->plan.memory_bytes();
  --count_;
  copies.slots.erase(slot);
}

void CopyPool::trim() {
  const Clock::time_point oldest = Clock::now() - lifetime;
  for (auto next = images_.begin(); next != images_.end();) {
    auto& [image, copies] = *next;
    for (auto slot = copies.slots.begin(); slot != copies.slots.end();)
      if (const auto current = slot++;
          current->state != State::preparing && (image.expired() || current->used < oldest))
        drop(copies, current);
    const bool has_failed_lately = copies.failed != Clock::time_point() && copies.failed >= oldest;
    next = copies.slots.empty() && !has_failed_lately ? images_.erase(next) : std::next(next);
  }
  make_room(0, 0, nullptr);
}

}  // namespace omos::daemon
