// What the linker knows about the machine that it links for, beyond arch::machine. One folder,
// today x86_64/, defines all that is declared in namespace `target`, and no file outside it
// includes its headers.
#pragma once

#include <optional>
#include <span>

#include "server/link/state.h"

namespace omos::linker::target {

// Names and paths.

extern const char* const name_of_32_bit_abi;  // of ELF32 files for the same machine
extern const char* const emulation;           // the value of ld's -m
extern const char* const output_format;       // the value of ld's --oformat
extern const char* const architecture;        // as a script's OUTPUT_ARCH names it
// The keywords of ld's -z for the bits of LinkRequest::needed_isa_levels, separated by spaces. Each
// opens with the machine's name.
extern const char* const isa_levels;
extern const std::span<const char* const> library_folders;
extern const std::span<const char* const> gcc_folders;  // with a folder in them for each version

// Layout.

extern const uint64_t executable_base;  // of an output that is not position-independent
extern const uint8_t code_padding;      // a byte that does nothing when it is run
// How objects mark data that may lie beyond the reach of ordinary instructions.
extern const uint64_t large_section_flag;
extern const uint16_t large_common_index;
// Where the thread pointer would point if this PT_TLS were a thread's own block.
uint64_t thread_pointer(const Elf64_Phdr& tls);

// Relocations. Each is seen twice: a scan reserves what it will need in the GOT, the PLT and the
// dynamic tables, and after layout it is applied.

// Some relocations of one section, which patch its bytes from offset `start` on.
struct RelocationRange {
  const InputSection& section;
  size_t first;
  size_t end;
  uint64_t start = 0;
};

void scan_relocations(Linker& linker);
// The size of the patched field. Throws if the type is unknown or the field is outside the section.
size_t checked_field_size(const InputSection& section, const Elf64_Rela& relocation);
// Whether it is the target of a call or a jump, which does not take its symbol's address.
bool is_branch(const InputSection& section, const Elf64_Rela& relocation);
// `out` holds a copy of the range's bytes, and will be loaded at `address`.
void relocate(const Linker& linker, const RelocationRange& range, uint8_t* out, uint64_t address);

// For unwind tables: whether this is a pointer whose field ends by `limit`, and how to write one.
bool is_pointer_before(const Elf64_Rela& relocation, uint64_t limit);
void write_pointer(const Elf64_Rela& relocation, uint64_t target, uint8_t* out, uint64_t address);

// What to add to a section symbol's addend to get the offset that is meant, if that is certain.
std::optional<int64_t> addend_bias(uint32_t type, bool in_code);

// The GOT, the PLT and the dynamic relocations.

void make_tables(Linker& linker);
uint64_t plt_address(const Linker& linker, const Symbol& symbol);

// For a patch. The first scans objects that take the place of others, and makes the GOT and the PLT
// as large as they then are. It returns false, and reserves nothing, if that is not all they need.
bool scan_replacements(Linker& linker, std::span<ObjectFile* const> files);
// Whether its code has addresses built in, so that it cannot be part of a PIE.
bool needs_fixed_addresses(const ObjectFile& file);
struct DynamicRelocations {
  std::vector<Elf64_Rela> relative;
  std::vector<Elf64_Rela> symbolic;
};
DynamicRelocations dynamic_relocations_of(const Linker& linker, const ObjectFile& file);
DynamicRelocations dynamic_relocations_of_got(const Linker& linker);
// May stand among either kind, and writes only to the word at `address`.
Elf64_Rela idle_relocation(uint64_t address);

// .note.gnu.property.

void read_properties(Bytes note, ObjectFile& file);
void make_property_note(Linker& linker);  // before the PLT, whose form it decides

// Code that the linker makes.

// A relocatable object that defines NAME_init and NAME_fini for initializer group `number`.
std::string initializer_object(const std::string& name, size_t number);

// A stub that counts a call and goes on to `routine`. A counter is two 64-bit words: the negated
// number of calls, then the value that `clock` had at the first. Each first call advances `clock`.
extern const uint64_t counting_stub_size;
void write_counting_stub(char* out, uint64_t stub, uint64_t routine, uint64_t counter,
                         uint64_t clock);
// The offsets in `code` whose address its own instructions may take without a relocation.
std::vector<uint64_t> self_addressed_offsets(Bytes code);

}  // namespace omos::linker::target

namespace omos::linker {

inline bool is_common(const Elf64_Sym& symbol) {
  return symbol.st_shndx == SHN_COMMON || symbol.st_shndx == target::large_common_index;
}

// The symbol's address plus the addend. Against a section symbol, the addend chooses the piece of a
// merged section.
inline uint64_t target_address(const Linker& linker, const Symbol& symbol, uint64_t addend) {
  if (symbol.address_is_plt) return target::plt_address(linker, symbol) + addend;
  if (symbol.type == STT_SECTION && symbol.section != nullptr)
    return symbol.section->address_at(symbol.value + addend);
  return symbol.address() + addend;
}

}  // namespace omos::linker
