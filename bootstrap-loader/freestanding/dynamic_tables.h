// The dynamic section of a module that is mapped in this process, and the tables that it names.
#pragma once

#include <span>

#include "bootstrap-loader/freestanding/system.h"

namespace omos::bare {

class DynamicTables {
 public:
  DynamicTables(uint64_t bias, const Elf64_Dyn* entries) : bias_(bias), entries_(entries) {}

  uint64_t value(int64_t tag) const;  // 0 if the tag is absent
  // Null unless the module defines and exports it.
  const char* find_symbol(Text name) const;
  std::span<const Elf64_Sym> symbols() const;
  // A part of those, which holds all that are undefined and is found without reading the rest.
  std::span<const Elf64_Sym> unhashed_symbols() const;
  const char* string(uint64_t offset) const { return table<char>(DT_STRTAB) + offset; }
  // Both lists are separated by spaces.
  bool needs_only(Text libraries) const;
  bool imports_any(Text functions) const;

 private:
  // ld.so adds the bias to some of the entries, in place.
  template <typename Record>
  const Record* table(int64_t tag) const {
    const uint64_t address = value(tag);
    return reinterpret_cast<const Record*>(address == 0 || address >= bias_ ? address
                                                                            : address + bias_);
  }

  uint64_t bias_;
  const Elf64_Dyn* entries_;  // may be null
};

}  // namespace omos::bare
