// Reads the relocations that --emit-relocs leaves in a library. In the ABI's terms S is a symbol's
// value, A the addend and P the place; S alone says which part is meant, whatever A adds.
#include "server/passes/split/references.h"

namespace omos {
namespace {

bool is_record(const Elf64_Shdr& header) {
  return header.sh_type == SHT_RELA && (header.sh_flags & SHF_ALLOC) == 0;
}

Elf64_Shdr section_header(const ElfModule& elf, uint64_t index) {
  return load<Elf64_Shdr>(elf.bytes(), elf.header().e_shoff + index * sizeof(Elf64_Shdr));
}

Bytes contents(const ElfModule& elf, const Elf64_Shdr& header) {
  return slice(elf.bytes(), header.sh_offset, header.sh_size);
}

void add_offset(const Shape& shape, uint64_t place, int size, bool target_moves,
                References& found) {
  if (target_moves != shape.moves(place))
    found.fields.push_back({place, size, target_moves ? 1 : -1});
}

void add_relocation(const Shape& shape, const Elf64_Rela& relocation, const Elf64_Sym& symbol,
                    References& found) {
  const uint64_t place = relocation.r_offset;
  switch (const uint32_t type = ELF64_R_TYPE(relocation.r_info)) {
    case R_X86_64_PC32:  // S + A - P
    case R_X86_64_PLT32:
      return add_offset(shape, place, 4, shape.symbol_moves(symbol), found);
    case R_X86_64_PC64:
      return add_offset(shape, place, 8, shape.symbol_moves(symbol), found);
    case R_X86_64_GOTPCREL:  // a GOT slot + A - P; S itself where the linker relaxed it
    case R_X86_64_GOTPCRELX:
    case R_X86_64_REX_GOTPCRELX:
    case R_X86_64_GOTTPOFF:
    case R_X86_64_TLSGD:
    case R_X86_64_TLSLD:
    case R_X86_64_GOTPC32_TLSDESC: {
      const uint64_t target =
          place + load<int32_t>(shape.elf().bytes_at(place, 4)) - relocation.r_addend;
      const bool moves =
          target == symbol.st_value ? shape.symbol_moves(symbol) : shape.moves(target);
      return add_offset(shape, place, 4, moves, found);
    }
    case R_X86_64_64:  // S + A, which a dynamic relocation repeats without S
      if (symbol.st_shndx != SHN_UNDEF && symbol.st_shndx != SHN_ABS &&
          shape.symbol_moves(symbol) != shape.moves(symbol.st_value + relocation.r_addend))
        fail("the pointer at {:#x} lies in another part than its object", place);
      return;
    case R_X86_64_NONE:
    case R_X86_64_DTPOFF32:
    case R_X86_64_DTPOFF64:
    case R_X86_64_TLSDESC_CALL:
    case R_X86_64_SIZE32:
    case R_X86_64_SIZE64:
      return;
    default:
      fail("the linker recorded a relocation of type {} at {:#x}", type, place);
  }
}

}  // namespace

// Asked of every library, so it reads the headers in place.
bool has_recorded_references(const ElfModule& elf) try {
  for (unsigned index = 0; elf.header().e_shoff != 0 && index < elf.header().e_shnum; ++index)
    if (const Elf64_Shdr header = section_header(elf, index);
        is_record(header) && (section_header(elf, header.sh_info).sh_flags & SHF_EXECINSTR) != 0)
      return true;
  return false;
} catch (const Error&) {
  return false;  // ld.so needs no section headers, so they may be damaged
}

void find_recorded_references(const Shape& shape, References& found) {
  const ElfModule& elf = shape.elf();
  for (const Section& section : elf.sections()) {
    if (!is_record(section.header) ||
        (section_header(elf, section.header.sh_info).sh_flags & SHF_ALLOC) == 0)
      continue;
    // Linkers rewrite .eh_frame, and not all of them keep its record in step.
    if (section.name == ".rela.eh_frame") continue;
    const Bytes table = contents(elf, section.header);
    const Bytes symbols = contents(elf, section_header(elf, section.header.sh_link));
    for (uint64_t at = 0; at < table.size(); at += sizeof(Elf64_Rela)) {
      const auto relocation = load<Elf64_Rela>(table, at);
      add_relocation(shape, relocation,
                     load<Elf64_Sym>(symbols, ELF64_R_SYM(relocation.r_info) * sizeof(Elf64_Sym)),
                     found);
    }
  }
}

}  // namespace omos
