// Finds the addresses of RELRO and data in the tables that ld.so reads.
#include <algorithm>
#include <cstddef>

#include "server/arch/relocations.h"
#include "server/passes/split/references.h"

namespace omos {
namespace {

using arch::RelocationKind;

// No index is added to these: ld.so calls the functions that its lists name, and the start files'
// handle for __cxa_finalize points at itself.
bool is_plain_pointer(const ElfModule& elf, uint64_t pointer, uint64_t place) {
  const auto lies_in = [&](int64_t tag, int64_t size_tag) {
    return place - elf.dynamic_value(tag).value_or(0) < elf.dynamic_value(size_tag).value_or(0);
  };
  return pointer == place || lies_in(DT_INIT_ARRAY, DT_INIT_ARRAYSZ) ||
         lies_in(DT_FINI_ARRAY, DT_FINI_ARRAYSZ);
}

void add_pointer(const Shape& shape, uint64_t field, uint64_t place, References& found) {
  const auto pointer = load<uint64_t>(shape.elf().bytes_at(field, 8));
  found.pointers.push_back(pointer);
  found.add({field, 8, shape.part_of_pointer(pointer, place)});
  if (found.guess.empty() && !is_plain_pointer(shape.elf(), pointer, place))
    found.note_guess("the pointer at {:#x} does not say which object it is for", place);
}

// Whoever has a function's address can add the distance to the data.
void note_own_address(const Shape& shape, const Elf64_Rela& relocation, References& found) {
  if (found.guess.empty() && shape.elf().symbol(ELF64_R_SYM(relocation.r_info)).is_defined())
    found.note_guess("the word at {:#x} holds one of its own addresses", relocation.r_offset);
}

// A lazy slot holds the address of a PLT entry, which stays. ld.so overwrites all other places.
void add_relocations(const Shape& shape, std::span<const Elf64_Rela> table, int64_t tag,
                     References& found) {
  uint64_t entry = shape.elf().dynamic_value(tag).value_or(0);
  for (const Elf64_Rela& relocation : table) {
    found.relocated.push_back(relocation.r_offset);
    found.add({entry, 8, shape.part_of(relocation.r_offset)});
    switch (arch::relocation_kind(relocation)) {
      case RelocationKind::relative:
      case RelocationKind::ifunc:
        add_pointer(shape, entry + offsetof(Elf64_Rela, r_addend), relocation.r_offset, found);
        break;
      case RelocationKind::pointer:
        if (ELF64_R_SYM(relocation.r_info) == 0)
          fail("the relocation at {:#x} names no symbol", relocation.r_offset);
        [[fallthrough]];
      case RelocationKind::got_slot:
        note_own_address(shape, relocation, found);
        break;
      case RelocationKind::none:
      case RelocationKind::plt_slot:
      case RelocationKind::tls_module:
      case RelocationKind::tls_block_offset:
      case RelocationKind::tls_thread_offset:
      case RelocationKind::tls_descriptor:
        break;
      default:
        fail("it has a relocation of type {} at {:#x}", ELF64_R_TYPE(relocation.r_info),
             relocation.r_offset);
    }
    entry += sizeof(Elf64_Rela);
  }
}

void add_symbols(const Shape& shape, References& found) {
  for (const Section& section : shape.sections()) {
    if (section.header.sh_type != SHT_DYNSYM) continue;
    const Range table = range_of(section);
    if (shape.elf().dynamic_value(DT_SYMTAB) != table.start.value) break;
    for (uint64_t entry = table.start.value; entry < table.end.value; entry += sizeof(Elf64_Sym)) {
      const auto symbol = load<Elf64_Sym>(shape.elf().bytes_at(entry, sizeof(Elf64_Sym)));
      if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT) found.pointers.push_back(symbol.st_value);
      found.add({entry + offsetof(Elf64_Sym, st_value), 8, shape.part_of_symbol(symbol)});
    }
    return;
  }
  fail("its section headers do not describe its symbol table");
}

void add_dynamic_entries(const Shape& shape, References& found) {
  uint64_t entry = shape.elf().segment(PT_DYNAMIC)->p_vaddr;
  for (const Elf64_Dyn& dynamic : shape.elf().dynamic_entries()) {
    switch (dynamic.d_tag) {
      case DT_PLTGOT:
      case DT_TLSDESC_GOT:
      case DT_INIT_ARRAY:
      case DT_FINI_ARRAY:
      case DT_PREINIT_ARRAY:
        found.add({entry + offsetof(Elf64_Dyn, d_un), 8, shape.part_of(dynamic.d_un.d_ptr)});
        break;
      case DT_SYMTAB:
      case DT_STRTAB:
      case DT_HASH:
      case DT_GNU_HASH:
      case DT_VERSYM:
      case DT_VERDEF:
      case DT_VERNEED:
      case DT_RELA:
      case DT_RELR:
      case DT_JMPREL:
        if (shape.moves(dynamic.d_un.d_ptr)) fail("its dynamic tables lie in its data");
        break;
      case DT_REL:
        fail("it has relocations without addends");
      default:
        break;
    }
    entry += sizeof(Elf64_Dyn);
  }
}

}  // namespace

void find_dynamic_references(const Shape& shape, References& found) {
  const ElfModule& elf = shape.elf();

  add_dynamic_entries(shape, found);
  add_relocations(shape, elf.relocations(), DT_RELA, found);
  add_relocations(shape, elf.plt_relocations(), DT_JMPREL, found);
  for (const uint64_t place : elf.packed_relocations()) {
    found.relocated.push_back(place);
    add_pointer(shape, place, place, found);
  }
  std::ranges::sort(found.relocated);
  add_symbols(shape, found);
}

}  // namespace omos
