// Reads the relocations that --emit-relocs leaves in a library. In the ABI's terms S is a symbol's
// value, A the addend and P the place; S alone says which part is meant, whatever A adds.
#include "server/arch/relocations.h"
#include "server/elf/elf_file.h"
#include "server/passes/split/references.h"

namespace omos {
namespace {

using arch::RelocationKind;

bool is_record(const Elf64_Shdr& header) {
  return header.sh_type == SHT_RELA && (header.sh_flags & SHF_ALLOC) == 0;
}

uint64_t flags_of_relocated(const ElfFile& file, const Elf64_Shdr& record) {
  return file.sections.at(record.sh_info, "section").sh_flags;
}

void add_relocation(const Shape& shape, const Elf64_Rela& relocation, const Elf64_Sym& symbol,
                    References& found) {
  const uint64_t place = relocation.r_offset;
  const int size = arch::relocation_size(relocation);
  switch (arch::relocation_kind(relocation)) {
    case RelocationKind::distance:
      return found.add({place, size, shape.part_of_symbol(symbol), shape.part_of(place)});
    case RelocationKind::distance_to_slot: {
      const uint64_t target =
          place + load<int32_t>(shape.elf().bytes_at(place, 4)) - relocation.r_addend;
      const Part part =
          target == symbol.st_value ? shape.part_of_symbol(symbol) : shape.part_of(target);
      return found.add({place, size, part, shape.part_of(place)});
    }
    case RelocationKind::pointer:  // S + A, which a dynamic relocation repeats without S
      if (symbol.st_shndx != SHN_UNDEF && symbol.st_shndx != SHN_ABS &&
          shape.part_of_symbol(symbol) != shape.part_of(symbol.st_value + relocation.r_addend))
        fail("the pointer at {:#x} lies in another part than its object", place);
      return;
    case RelocationKind::none:
    case RelocationKind::tls_block_offset:
    case RelocationKind::marker:
    case RelocationKind::symbol_size:
      return;
    default:
      fail("the linker recorded a relocation of type {} at {:#x}", ELF64_R_TYPE(relocation.r_info),
           place);
  }
}

}  // namespace

// Asked of every library, so it reads the headers in place.
bool has_recorded_references(const ElfModule& elf) try {
  const ElfFile file = ElfFile::with_sections(elf.bytes());
  for (const Elf64_Shdr section : file.sections)
    if (is_record(section) && (flags_of_relocated(file, section) & SHF_EXECINSTR) != 0) return true;
  return false;
} catch (const Error&) {
  return false;  // ld.so needs no section headers, so they may be absent or damaged
}

void find_recorded_references(const Shape& shape, References& found) {
  const ElfFile file = ElfFile::with_sections(shape.elf().bytes());
  for (const Elf64_Shdr section : file.sections) {
    if (!is_record(section) || (flags_of_relocated(file, section) & SHF_ALLOC) == 0) continue;
    // Linkers rewrite .eh_frame, and not all of them keep its record in step.
    if (file.name(section) == ".rela.eh_frame") continue;
    const auto symbols = file.records<Elf64_Sym>(file.sections.at(section.sh_link, "section"));
    for (const Elf64_Rela relocation : file.records<Elf64_Rela>(section))
      add_relocation(shape, relocation, symbols.at(ELF64_R_SYM(relocation.r_info), "symbol"),
                     found);
  }
}

}  // namespace omos
