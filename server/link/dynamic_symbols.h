// The symbol, hash and version tables that ld.so reads.
#pragma once

#include "server/link/state.h"

namespace omos::linker {

// Adds the names of files and versions to .dynstr, each once.
class DynamicStrings {
 public:
  explicit DynamicStrings(OutputSection& dynstr) : dynstr_(dynstr) { add(""); }
  uint32_t add(std::string_view text);

 private:
  OutputSection& dynstr_;
  std::map<std::string, uint32_t, std::less<>> offsets_;
};

// Makes .dynsym and its companions.
void make_dynamic_symbols(Linker& linker, DynamicStrings& strings, OutputSection& dynstr);

}  // namespace omos::linker
