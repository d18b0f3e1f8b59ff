// A symbol that moves keeps its kind, so the code around a reference stays, and only its field
// changes.
#include "server/link/patch/references.h"

#include "server/link/contents.h"

namespace omos::linker {
namespace {

void rewrite_field(const Linker& linker, const InputSection& section, size_t index,
                   PatchBuffer& buffer) {
  constexpr uint64_t margin = 8;  // for the instruction, which a relaxation writes again
  const Elf64_Rela relocation = section.relocations[index];
  std::array<uint8_t, 2 * margin> bytes{};
  const uint64_t start = relocation.r_offset - margin;
  target::relocate(linker, {section, index, index + 1, start}, bytes.data(),
                   section.address() + start);
  buffer.write(*section.output, section.offset + relocation.r_offset,
               text_of(bytes).substr(margin, target::checked_field_size(section, relocation)));
}

}  // namespace

std::unordered_set<const Symbol*> moved_symbols(const SymbolJournal& journal) {
  const auto place_of = [](const Symbol& symbol) {
    const bool is_here = symbol.defined_here() && !symbol.dead();
    return std::pair(is_here ? symbol.address() : 0, symbol.size());
  };
  std::unordered_set<const Symbol*> moved;
  for (const auto& [symbol, before] : journal.entries())
    if (place_of(*symbol) != place_of(before)) moved.insert(symbol);
  return moved;
}

void rewrite_references(Linker& linker, ObjectFile& file,
                        const std::unordered_set<const Symbol*>& moved, Tables& tables,
                        PatchBuffer& buffer) {
  std::vector<bool> has_moved(file.symbols.size());
  bool is_any_used = false;
  for (size_t index = file.first_global; index < file.symbols.size(); ++index)
    is_any_used |= has_moved[index] = moved.contains(file.symbols[index]);
  if (!is_any_used) return;
  note_addresses(linker, file);
  bool has_pointers = false;
  for (const InputSection& section : file.sections) {
    for (size_t index = 0; section.alive && index < section.relocations.size(); ++index) {
      const size_t symbol = ELF64_R_SYM(section.relocations[index].r_info);
      if (symbol >= has_moved.size() || !has_moved[symbol]) continue;
      if (section.is_eh_frame || section.is_sframe)
        cannot_patch("the unwind table of {} names a symbol that has moved", file.name);
      has_pointers |= section.writable();
      // An access to a thread-local variable may be a sequence, whose field lies elsewhere.
      if (section.allocated() && file.symbols[symbol]->type == STT_TLS) {
        buffer.write_section(linker, section);
        has_pointers = true;
        break;
      }
      rewrite_field(linker, section, index, buffer);
    }
  }
  if (has_pointers)
    tables.write_relocations(file.dynamic_relocations, target::dynamic_relocations_of(linker, file),
                             buffer);
}

}  // namespace omos::linker
