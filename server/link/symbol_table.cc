// Open addressing, in which a thread claims a free bucket by compare-and-swap.
#include "server/link/symbol_table.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>

namespace omos::linker {
namespace {

constexpr uint64_t address_mask = (uint64_t{1} << 48) - 1;

Symbol* record_in(uint64_t bucket) { return std::bit_cast<Symbol*>(bucket & address_mask); }

}  // namespace

uint64_t hash_text(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

// One thread's fresh records. It takes more at a time as it finds more names new.
class SymbolTable::RecordSupply {
 public:
  explicit RecordSupply(Arena& arena) : arena_(arena) {}
  size_t used() const { return used_; }

  Symbol* draft(std::string_view name) {
    if (block_.empty()) block_ = arena_.zeros<Symbol>(std::min<size_t>(used_ / 2 + 1, 128));
    return new (block_.data()) Symbol{name.data(), static_cast<uint32_t>(name.size())};
  }
  void keep_draft() {
    block_ = block_.subspan(1);
    ++used_;
  }

 private:
  Arena& arena_;
  std::span<Symbol> block_;
  size_t used_ = 0;
};

Symbol* SymbolTable::probe(std::string_view name, uint64_t hash, RecordSupply* supply) const {
  const uint64_t tag = hash & ~address_mask;
  for (uint64_t at = hash;; ++at) {
    Bucket& bucket = buckets_[at & (buckets_.size() - 1)];
    uint64_t seen = bucket.load(std::memory_order_acquire);
    if (seen == 0) {
      if (supply == nullptr) return nullptr;
      Symbol* draft = supply->draft(name);
      if (bucket.compare_exchange_strong(seen, tag | std::bit_cast<uint64_t>(draft))) {
        supply->keep_draft();
        return draft;
      }
    }
    if ((seen & ~address_mask) == tag && record_in(seen)->name() == name) return record_in(seen);
  }
}

void SymbolTable::try_records(std::span<const std::string_view> names, Symbol** records) {
  if (taken_.fetch_add(names.size()) + names.size() > buckets_.size() / 4 * 3) {
    taken_ -= names.size();
    return;
  }
  // A lookup misses the cache three times: for the bucket, the record and its name. In batches,
  // those misses overlap.
  constexpr size_t batch = 32;
  RecordSupply supply(arena_);
  for (size_t first = 0; first < names.size(); first += batch) {
    const auto some = names.subspan(first, std::min(batch, names.size() - first));
    std::array<uint64_t, batch> hashes{};
    std::array<const Symbol*, batch> likely{};
    const auto home = [&](size_t at) { return &buckets_[hashes[at] & (buckets_.size() - 1)]; };
    for (size_t at = 0; at < some.size(); ++at) {
      hashes[at] = hash_text(some[at]);
      __builtin_prefetch(home(at));
    }
    for (size_t at = 0; at < some.size(); ++at) {
      likely[at] = record_in(home(at)->load(std::memory_order_acquire));
      __builtin_prefetch(likely[at]);
    }
    for (const Symbol* symbol : likely)
      if (symbol != nullptr) __builtin_prefetch(symbol->name_data);
    for (size_t at = 0; at < some.size(); ++at)
      if (!some[at].empty()) records[first + at] = probe(some[at], hashes[at], &supply);
  }
  taken_ -= names.size() - supply.used();
}

void SymbolTable::make_room(size_t further_names) {
  const size_t names = taken_ + further_names;
  if (names <= buckets_.size() / 4 * 3) return;
  for (const Bucket& old :
       std::exchange(buckets_, arena_.zeros<Bucket>(std::bit_ceil(names + names / 2 + 4)))) {
    if (old == 0) continue;
    uint64_t at = hash_text(record_in(old)->name());
    while (buckets_[at & (buckets_.size() - 1)] != 0) ++at;
    buckets_[at & (buckets_.size() - 1)].store(old, std::memory_order_relaxed);
  }
}

Symbol& SymbolTable::record(std::string_view name) {
  make_room(1);
  RecordSupply supply(arena_);
  Symbol* symbol = probe(name, hash_text(name), &supply);
  taken_ += supply.used();
  return *symbol;
}

Symbol* SymbolTable::find(std::string_view name) const {
  Symbol* symbol = buckets_.empty() ? nullptr : probe(name, hash_text(name), nullptr);
  return symbol != nullptr && symbol->entered ? symbol : nullptr;
}

}  // namespace omos::linker
