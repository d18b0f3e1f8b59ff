// What the scan of x86-64 relocations and their application share, since they must decide alike.
//
// As in the psABI, S is the symbol's address, A the addend, P the address of the place, G the
// address of the symbol's GOT slot, and GOT that of _GLOBAL_OFFSET_TABLE_.
#pragma once

#include "server/link/target.h"

namespace omos::linker::target {

constexpr uint64_t word = 8;

inline uint64_t got_address(const Linker& linker, uint32_t slot) {
  return linker.made.got->address + slot * word;
}

void make_plt(Linker& linker);  // with .got.plt and their relocations

std::string relocation_name(uint32_t type);

// Whether an instruction that loads from the GOT will compute the address instead.
bool relaxes_got_load(const Linker& linker, const InputSection& section,
                      const Elf64_Rela& relocation, const Symbol& symbol);
// Whether an initial-exec load from the GOT will become a constant.
bool relaxes_initial_exec(const Linker& linker, const InputSection& section,
                          const Elf64_Rela& relocation, const Symbol& symbol);

// The code around a TLSGD or TLSLD relocation, up to the end of the call to __tls_get_addr.
struct TlsCall {
  size_t before;  // bytes in front of the relocation's field
  size_t size;
};
TlsCall find_tls_call(const RelocationRange& range, size_t index);

}  // namespace omos::linker::target
