// x86-64 relocations for the linker. Each is seen twice: a scan reserves what it will need in the
// GOT, the PLT and the dynamic tables, and after layout it is applied.
//
// As in the psABI, S is the symbol's address, A the addend, P the address of the place, G the
// address of the symbol's GOT slot, and GOT that of _GLOBAL_OFFSET_TABLE_.
#pragma once

#include "server/link/state.h"

namespace omos::linker::x86_64 {

// Some relocations of one section, which patch its bytes from offset `start` on.
struct Stretch {
  const InputSection& section;
  size_t first;
  size_t end;
  uint64_t start = 0;
};

void scan_relocations(Linker& linker);
void scan(Linker& linker, const Stretch& stretch);
// `out` holds a copy of the stretch's bytes, and will be loaded at `address`.
void relocate(const Linker& linker, const Stretch& stretch, uint8_t* out, uint64_t address);

// For unwind tables: whether this is a pointer whose field ends by `limit`, and how to write one.
bool is_pointer_before(const Elf64_Rela& relocation, uint64_t limit);
void write_pointer(const Elf64_Rela& relocation, uint64_t target, uint8_t* out, uint64_t address);

// The rest is shared by the scan and the application, which must decide alike.

std::string relocation_name(uint32_t type);
// The size of the patched field. Throws if the type is unknown or the field is outside the section.
size_t checked_field_size(const InputSection& section, const Elf64_Rela& relocation);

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
TlsCall find_tls_call(const Stretch& stretch, size_t index);

}  // namespace omos::linker::x86_64
