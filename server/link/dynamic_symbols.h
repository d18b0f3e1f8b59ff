// The symbol, hash and version tables that ld.so reads.
#pragma once

#include "server/link/state.h"

namespace omos::linker {

// .dynstr, which holds each name once.
class DynamicStrings {
 public:
  uint32_t add(std::string_view text);
  std::string take() { return table_.take(); }

 private:
  StringTableBuilder table_;
  HashIndex index_;
};

// Makes .dynsym and its companions; their names go to `strings`, which will fill `dynstr`.
void make_dynamic_symbols(Linker& linker, DynamicStrings& strings, const OutputSection& dynstr);

}  // namespace omos::linker
