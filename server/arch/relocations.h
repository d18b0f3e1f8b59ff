// What relocations mean, whatever their numbers on this machine. In the ABI's terms, S is the
// symbol's address, A the addend, P the address of the place and B the module's base.
#pragma once

#include <elf.h>

#include <cstdint>

namespace omos::arch {

enum class RelocationKind : uint8_t {
  unknown,
  none,
  relative,           // B + A
  ifunc,              // what the resolver at B + A returns
  pointer,            // S + A, in a whole word
  narrow_address,     // S + A, in less than a word
  got_slot,           // S
  plt_slot,           // S, which ld.so may leave to the first call
  copy,               // the bytes of the variable at S
  symbol_size,        // the symbol's size + A
  distance,           // S + A - P
  tls_module,         // the number of the module that has the thread-local symbol
  tls_block_offset,   // its offset in that module's block + A
  tls_thread_offset,  // its offset from the thread pointer + A
  tls_descriptor,     // two words: a function that finds it, and that function's argument
  // ld.so meets neither of these. They stay in a module that is linked with --emit-relocs.
  distance_to_slot,  // a slot for the symbol + A - P; S + A - P where the linker relaxed it
  marker,            // points the linker to an instruction, and writes nothing
};

RelocationKind relocation_kind(uint32_t type);
inline RelocationKind relocation_kind(const Elf64_Rela& relocation) {
  return relocation_kind(ELF64_R_TYPE(relocation.r_info));
}

// How many bytes it writes; 0 for a copy, whose symbol says.
int relocation_size(const Elf64_Rela& relocation);

// The type by which ld.so knows this kind. Throws if there is none.
uint32_t relocation_type(RelocationKind kind);

}  // namespace omos::arch
