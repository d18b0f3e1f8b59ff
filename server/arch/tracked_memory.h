// The memory of an interpreted program: bytes with their tags, and a way back to an earlier state.
#pragma once

#include <array>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/bytes.h"
#include "server/arch/tracked_value.h"

namespace omos::arch {

enum class Access { read, write, execute };

struct TrackedPage {
  std::array<uint8_t, page_size> bytes{};
  std::array<uint8_t, page_size> tags{};
  Origin origin = Origin::none;  // that of the addresses which lead here
  bool is_writable = false;
  bool is_watched = false;
  bool is_saved = false;  // its state at the last commit
};

// Pages are filled when they are first used.
class TrackedMemory {
 public:
  TrackedMemory(Range slid, Range stack) : arithmetic(slid, stack) {}
  TrackedMemory(const TrackedMemory&) = delete;
  TrackedMemory& operator=(const TrackedMemory&) = delete;
  virtual ~TrackedMemory() = default;

  // As the program does. They disqualify if it would fault, or if the address is not exact.
  Value load(const Value& address, unsigned size);
  void store(const Value& address, unsigned size, const Value& value);
  void read(const Value& address, std::span<uint8_t> bytes, std::span<uint8_t> tags);
  void write(const Value& address, Bytes bytes, Bytes tags);
  void require_executable(const Value& address);

  // Zeroes what depends on the process, in memory whose contents the program may not rely on.
  void forget(Range range, Origin spared = Origin::none);
  // Without any check. Zero where nothing is mapped.
  Value peek(Address address, unsigned size);
  const TrackedPage* page_at(Address address) { return find(address); }

  std::vector<Address> pages_written() const;  // since the last commit
  void commit();
  void roll_back();

  // The instructions from there on; empty if it is no code.
  virtual Bytes code_at(Address address) const = 0;

  Arithmetic arithmetic;

 protected:
  virtual bool fill(Address start, TrackedPage& page) const = 0;  // false if it is not mapped
  virtual bool is_watched(Range page) const = 0;
  virtual void check(Range bytes, Access access) = 0;  // of a watched page
  void update_watches(Range range);
  void discard(Range range);  // so that its pages, which are not written, are filled again

 private:
  struct Recent {
    Address start{1};
    TrackedPage* page = nullptr;
  };

  TrackedPage* find(Address address);
  TrackedPage& reach(const Value& pointer, Range bytes, Access access);
  void save(Address address, TrackedPage& page);
  void break_up(Address cut, int direction);

  std::unordered_map<uint64_t, std::unique_ptr<TrackedPage>> pages_;
  std::array<Recent, 256> recent_;
  std::vector<std::pair<Address, std::unique_ptr<TrackedPage>>> saved_;
};

}  // namespace omos::arch
