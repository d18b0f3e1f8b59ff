// The GOT, the PLT and the dynamic relocations of a linked output.
#pragma once

#include "server/link/state.h"

namespace omos::linker::x86_64 {

constexpr uint64_t plt_entry_size = 16;

void make_tables(Linker& linker);

inline uint64_t got_address(const Linker& linker, uint32_t slot) {
  return linker.made.got->address + uint64_t{slot} * 8;
}

inline uint64_t plt_address(const Linker& linker, const Symbol& symbol) {
  return linker.made.plt->address + (linker.slots_of(symbol).plt + 1) * plt_entry_size;
}

// S + A. Against a section symbol, the addend chooses the piece of a merged section.
inline uint64_t target_address(const Linker& linker, const Symbol& symbol, uint64_t addend) {
  if (symbol.address_is_plt) return plt_address(linker, symbol) + addend;
  if (symbol.type == STT_SECTION && symbol.section != nullptr)
    return symbol.section->address_at(symbol.value + addend);
  return symbol.address() + addend;
}

}  // namespace omos::linker::x86_64
