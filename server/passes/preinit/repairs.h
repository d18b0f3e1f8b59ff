// What a launch must do to the pages that constructors wrote, so that they fit its process.
#pragma once

#include <map>

#include "server/passes/preinit/image_memory.h"

namespace omos {

constexpr uint64_t max_table_size = 128 << 10;  // of the mangled table, which follows the heap

class Repairs {
 public:
  // Takes these pages as they are now, in place of what was known of them. Disqualifies, and
  // changes nothing, if one holds a value that a launch cannot make anew.
  void update(ImageMemory& memory, const std::vector<Address>& pages);
  // Copies the pages into the image, and extends it by the heap and the loader's table.
  void apply(ImageMemory& memory, Capture& capture) const;

 private:
  struct Word {
    Address address;
    arch::Origin origin;
    uint64_t bits;  // without mangling
  };

  static std::vector<Word> words_in(ImageMemory& memory, Address page);

  std::map<Address, std::vector<Word>> pages_;  // with the words that have a byte in each
};

}  // namespace omos
