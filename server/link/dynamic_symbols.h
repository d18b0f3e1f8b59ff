// The symbol, hash and version tables that ld.so reads.
#pragma once

#include "server/link/state.h"

namespace omos::linker {

class DynamicStrings {
 public:
  uint32_t add(std::string_view text);
  std::string take() { return std::move(contents_); }

 private:
  std::string contents_ = std::string(1, '\0');
  HashIndex index_;
};

// Makes .dynsym and its companions; their names go to `strings`, which will fill `dynstr`.
void make_dynamic_symbols(Linker& linker, DynamicStrings& strings, const OutputSection& dynstr);

}  // namespace omos::linker
