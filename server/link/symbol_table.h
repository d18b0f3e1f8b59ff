// The global symbols of a link: one flat hash table over records that never move.
#pragma once

#include <atomic>
#include <vector>

#include "server/link/model.h"

namespace omos::linker {

uint64_t hash_text(std::string_view text);

// Threads make records for names in any order, and even for files that the link will not use. So a
// symbol counts only once the linking thread has entered it, which it does in a fixed order.
class SymbolTable {
 public:
  explicit SymbolTable(Arena& arena) : arena_(arena) {}

  // For any thread. Finds or makes the record of each name that is not empty; the texts must
  // outlive the table. Does nothing if the table lacks the room.
  void try_records(std::span<const std::string_view> names, Symbol** records);

  // The rest is for the linking thread, while no other makes records.
  void make_room(size_t further_names);
  Symbol& record(std::string_view name);
  Symbol& enter(Symbol& symbol) {
    if (!symbol.entered) entered_.push_back(&symbol);
    symbol.entered = true;
    return symbol;
  }
  Symbol& intern(std::string_view name) { return enter(record(name)); }
  Symbol* find(std::string_view name) const;  // null unless it was entered

  std::span<Symbol* const> all() const { return entered_; }
  template <typename Visit>
  void for_each(const Visit& visit) const {
    for (size_t number = 0; number < entered_.size(); ++number) visit(*entered_[number]);
  }

 private:
  // A record's address, and above its 48 bits the top of the name's hash. Zero if it is free.
  using Bucket = std::atomic<uint64_t>;
  class RecordSupply;
  Symbol* probe(std::string_view name, uint64_t hash, RecordSupply* supply) const;

  Arena& arena_;
  std::span<Bucket> buckets_;
  std::atomic<size_t> taken_ = 0;  // buckets that are in use, or promised to a thread
  std::vector<Symbol*> entered_;
};

}  // namespace omos::linker
