// Interns symbol names.
#include "server/link/symbol_table.h"

#include <xxhash.h>

namespace omos::linker {

uint32_t hash_text(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

void HashIndex::grow() {
  std::vector<Bucket> larger(std::max<size_t>(256, buckets_.size() * 2));
  const size_t mask = larger.size() - 1;
  for (const Bucket& bucket : buckets_) {
    if (bucket.number == no_index) continue;
    size_t at = bucket.hash & mask;
    while (larger[at].number != no_index) at = (at + 1) & mask;
    larger[at] = bucket;
  }
  buckets_ = std::move(larger);
}

Symbol& SymbolTable::intern(std::string_view name) {
  const uint32_t number = index_.find_or_add(
      hash_text(name), count_, [&](uint32_t other) { return at(other).name() == name; });
  if (number != count_) return at(number);
  if (count_++ % block_size == 0)
    blocks_.push_back(std::make_unique<std::array<Symbol, block_size>>());
  Symbol& symbol = at(number);
  symbol.name_data = name.data();
  symbol.name_size = name.size();
  return symbol;
}

Symbol* SymbolTable::find(std::string_view name) {
  const uint32_t number = index_.find_or_add(
      hash_text(name), no_index, [&](uint32_t other) { return at(other).name() == name; });
  return number != no_index ? &at(number) : nullptr;
}

}  // namespace omos::linker
