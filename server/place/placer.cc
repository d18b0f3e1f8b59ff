// Places blocks in order of priority: required, preferred, remembered, new, and the executable.
#include "server/place/placer.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>

#include "base/files.h"
#include "server/place/address_space.h"
#include "server/place/window.h"

namespace omos {
namespace {

// Kept free between libc and ld.so, so that a small executable shares their page table.
constexpr uint64_t executable_gap = 1 << 20;

bool is_libc(const Block& block) { return name_of(block.name).starts_with("libc.so"); }
bool is_interpreter(const Block& block) { return name_of(block.name).starts_with("ld-linux"); }

std::string reservation_key(const Block& block) {
  return fmt::format("{:x} {:x} {:x} {:x} {:x} {}", block.size, block.before, block.after,
                     block.alignment, block.phase, block.name);
}

std::string describe(Range range) {
  return fmt::format("{:#x}..{:#x}", range.start.value, range.end.value);
}

void check_shape(const Block& block) {
  const uint64_t limit = usable_addresses.size() / 4;
  if (block.size == 0 || std::max({block.size, block.before, block.after, block.alignment}) > limit)
    fail("{}: cannot place a module of {} bytes", block.name, block.size);
  if (block.alignment < page_size || (block.alignment & (block.alignment - 1)) != 0)
    fail("{}: cannot align a module to {} bytes", block.name, block.alignment);
}

std::optional<Address> wished_start(const Block& block, const Wish& wish) {
  if (wish.text) return wish.text;
  if (wish.data) return *wish.data - std::min(block.data_offset, wish.data->value);
  return std::nullopt;
}

// The one start that the block can have, if there is only one.
std::optional<Address> required_start(const Block& block) {
  const Wish& required = block.constraints.required;
  const std::optional<Address> start = block.fixed ? block.fixed : wished_start(block, required);
  if (!start) return std::nullopt;
  if (required.text && required.text != start)
    fail("{}: \"T\" {:#x} is required, but the module is linked for {:#x} and cannot move",
         block.name, required.text->value, start->value);
  if (required.data && required.data != *start + block.data_offset)
    fail("{}: \"D\" {:#x} collides with \"T\" {:#x}: its data lies {:#x} bytes after its start",
         block.name, required.data->value, start->value, block.data_offset);
  if (start->value % page_size != 0)
    fail("{}: the required address {:#x} is not a multiple of the page size, {:#x}", block.name,
         start->value, page_size);
  if (!is_usable(block, *start))
    fail("{}: at the required address {:#x} it would leave the usable addresses, {}", block.name,
         start->value, describe(usable_addresses));
  for (const Range avoided : required.avoid)
    if (avoided.overlaps(extent_at(block, *start)))
      fail("{}: its required place {} collides with \"avoid\" {}", block.name,
           describe(extent_at(block, *start)), describe(avoided));
  return start;
}

std::vector<Range> all_avoided(const Block& block) {
  std::vector<Range> ranges = block.constraints.required.avoid;
  const std::vector<Range>& preferred = block.constraints.preferred.avoid;
  ranges.insert(ranges.end(), preferred.begin(), preferred.end());
  return ranges;
}

class Placer {
 public:
  Placer(const std::vector<Block>& blocks, Window& window)
      : blocks_(blocks), window_(window), starts_(blocks.size()) {}

  std::vector<Address> run() {
    ++window_.generation;
    place_required();
    place_preferred();
    reuse_reservations();
    place_new_libraries();
    place_executables();
    std::vector<Address> starts;
    starts.reserve(starts_.size());
    for (const std::optional<Address>& start : starts_) starts.push_back(*start);
    return starts;
  }

 private:
  Range extent(size_t index) const { return extent_at(blocks_[index], *starts_[index]); }

  void put(size_t index, Address start) {
    starts_[index] = start;
    space_.occupy(extent(index));
    placed_[extent(index).start] = index;
  }

  // A block other than `index` that lies where that one would, at `start`.
  std::optional<size_t> obstacle(size_t index, Address start) const {
    const Range wanted = extent_at(blocks_[index], start);
    for (auto below = placed_.lower_bound(wanted.end); below != placed_.begin();) {
      const size_t other = (--below)->second;
      if (!extent(other).overlaps(wanted)) break;
      if (other != index) return other;
    }
    return std::nullopt;
  }

  void record_if_displaced(size_t index, Address wanted) {
    if (*starts_[index] == wanted) return;
    const std::optional<size_t> other = obstacle(index, wanted);
    window_.record(
        {blocks_[index].name, other ? blocks_[*other].name : "", wanted, *starts_[index]});
  }

  std::vector<size_t> unplaced() const {
    std::vector<size_t> indices;
    for (size_t index = 0; index < blocks_.size(); ++index)
      if (!starts_[index]) indices.push_back(index);
    return indices;
  }

  // Preferred "avoid" ranges yield if they leave no room at all.
  Address nearest(const Block& block, Address target) const {
    const std::vector<Range>& required = block.constraints.required.avoid;
    std::optional<Address> start = space_.nearest(block, target, all_avoided(block));
    if (!start) start = space_.nearest(block, target, required);
    if (start) return *start;
    if (required.empty()) fail("{}: no room is left for its {} bytes", block.name, block.size);
    std::string ranges;
    for (const Range avoided : required) ranges += " " + describe(avoided);
    fail("{}: no room for its {} bytes outside \"avoid\"{}", block.name, block.size, ranges);
  }

  void place_required() {
    for (const size_t index : unplaced()) {
      const Block& block = blocks_[index];
      check_shape(block);
      const std::optional<Address> start = required_start(block);
      if (!start) continue;
      if (const std::optional<size_t> other = obstacle(index, *start))
        fail("{} must lie at {}, which collides with {} at {}", block.name,
             describe(extent_at(block, *start)), blocks_[*other].name, describe(extent(*other)));
      put(index, *start);
    }
    // A library that is not position-independent has yielded already, when it was linked.
    for (size_t index = 0; index < blocks_.size(); ++index)
      if (const auto wish = wished_start(blocks_[index], blocks_[index].constraints.preferred);
          wish && starts_[index])
        record_if_displaced(index, *wish);
  }

  // Exact wishes go first, so that a displaced block does not displace another.
  void place_preferred() {
    for (const bool exact_only : {true, false}) {
      for (const size_t index : unplaced()) {
        const Block& block = blocks_[index];
        const std::optional<Address> wish = wished_start(block, block.constraints.preferred);
        if (!wish) continue;
        const bool is_met = wish->value % block.alignment == block.phase &&
                            space_.has_room(block, *wish, all_avoided(block));
        if (exact_only && !is_met) continue;
        put(index, is_met ? *wish : nearest(block, *wish));
        record_if_displaced(index, *wish);
      }
    }
  }

  // Tries every library's first version, then every second one, and so on. Taking candidates by
  // their ends keeps as many as possible of those that overlap.
  void reuse_reservations() {
    struct Candidate {
      size_t version;
      Address end;
      size_t index;
      Address start;
      auto operator<=>(const Candidate&) const = default;
    };
    std::vector<Candidate> candidates;
    for (const size_t index : unplaced()) {
      const auto found = window_.reservations.find(reservation_key(blocks_[index]));
      if (!blocks_[index].shared || found == window_.reservations.end()) continue;
      found->second.last_used = window_.generation;
      size_t version = 0;
      for (const Address start : found->second.starts)
        candidates.push_back({version++, extent_at(blocks_[index], start).end, index, start});
    }
    std::sort(candidates.begin(), candidates.end());
    for (const Candidate& candidate : candidates) {
      const Block& block = blocks_[candidate.index];
      if (!starts_[candidate.index] && space_.has_room(block, candidate.start, all_avoided(block)))
        put(candidate.index, candidate.start);
    }
  }

  // libc and ld.so are in every image. They go first, so that they lie side by side.
  void place_new_libraries() {
    for (const size_t index : unplaced())
      if (is_libc(blocks_[index]) && reserve(index))
        window_.cursor = window_.cursor + executable_gap;
    for (const size_t index : unplaced())
      if (is_interpreter(blocks_[index])) reserve(index);
    for (const size_t index : unplaced()) reserve(index);
  }

  bool reserve(size_t index) {
    const Block& block = blocks_[index];
    if (!block.shared) return false;
    put(index, next_start(block));
    Reservation& reservation = window_.reservations[reservation_key(block)];
    reservation.starts.push_back(*starts_[index]);
    reservation.last_used = window_.generation;
    record_if_displaced(index, reservation.starts.front());
    return true;
  }

  // Next fit. The cursor wraps at most once an image, which keeps the search linear; an image that
  // is larger than the window then runs over its end.
  Address next_start(const Block& block) {
    const auto first_fit = [&] {
      const Address wanted = window_.cursor + block.before;
      const std::optional<Address> start = space_.at_or_above(block, wanted, {});
      return start ? *start : nearest(block, wanted);
    };
    if (!wrapped_ && extent_at(block, first_fit()).end > window_.range().end) {
      wrapped_ = true;
      window_.cursor = window_.start;
    }
    Address start = first_fit();
    if (!space_.has_room(block, start, all_avoided(block))) start = nearest(block, start);
    if (start == first_fit() || window_.range().contains(start))
      window_.cursor = std::max(window_.cursor, extent_at(block, start).end);
    return start;
  }

  void place_executables() {
    Address anchor = window_.start;
    for (size_t index = 0; index < blocks_.size(); ++index)
      if (starts_[index] && is_libc(blocks_[index])) anchor = extent(index).end;
    for (const size_t index : unplaced())
      put(index, nearest(blocks_[index], anchor + blocks_[index].before));
  }

  const std::vector<Block>& blocks_;
  Window& window_;
  AddressSpace space_;
  std::vector<std::optional<Address>> starts_;
  std::map<Address, size_t> placed_;  // by the start of the extent
  bool wrapped_ = false;
};

// The state file is replaced by renaming, so the lock is on a file beside it.
Fd lock_state(const std::string& state_file) {
  Fd lock = open_file(state_file + ".lock", O_RDWR | O_CREAT);
  while (::flock(lock.get(), LOCK_EX) != 0)
    if (errno != EINTR) fail_errno("cannot lock {}", state_file);
  return lock;
}

}  // namespace

std::vector<Address> choose_starts(const std::vector<Block>& blocks,
                                   const std::string& state_file) {
  const Fd lock = lock_state(state_file);
  Window window = read_window(state_file);
  std::vector<Address> starts = Placer(blocks, window).run();
  write_window(window, state_file);
  return starts;
}

std::vector<Conflict> recorded_conflicts(const std::string& state_file) {
  return read_window(state_file).conflicts;
}

}  // namespace omos
