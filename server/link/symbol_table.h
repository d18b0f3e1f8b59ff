// The global symbols of a link: one flat hash table over records that never move.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "server/link/model.h"

namespace omos::linker {

uint32_t hash_text(std::string_view text);

// Open addressing over numbers that stand for strings kept elsewhere.
class HashIndex {
 public:
  // The number of the entry for which `matches` holds; else `fresh`, which is then added unless it
  // is no_index.
  template <typename Matches>
  uint32_t find_or_add(uint32_t hash, uint32_t fresh, const Matches& matches) {
    if (count_ * 2 >= buckets_.size()) grow();
    const size_t mask = buckets_.size() - 1;
    for (size_t at = hash & mask;; at = (at + 1) & mask) {
      Bucket& bucket = buckets_[at];
      if (bucket.number == no_index) {
        bucket = {hash, fresh};
        count_ += fresh != no_index ? 1 : 0;
        return fresh;
      }
      if (bucket.hash == hash && matches(bucket.number)) return bucket.number;
    }
  }

 private:
  struct Bucket {
    uint32_t hash = 0;
    uint32_t number = no_index;
  };
  void grow();

  std::vector<Bucket> buckets_;
  size_t count_ = 0;
};

class SymbolTable {
 public:
  Symbol& intern(std::string_view name);  // the text must outlive the table
  Symbol* find(std::string_view name);
  // In the order first seen, which makes the output reproducible.
  template <typename Visit>
  void for_each(const Visit& visit) {
    for (uint32_t number = 0; number < count_; ++number) visit(at(number));
  }

 private:
  static constexpr uint32_t block_size = 1024;
  Symbol& at(uint32_t number) { return (*blocks_[number / block_size])[number % block_size]; }

  HashIndex index_;
  std::vector<std::unique_ptr<std::array<Symbol, block_size>>> blocks_;
  uint32_t count_ = 0;
};

}  // namespace omos::linker
