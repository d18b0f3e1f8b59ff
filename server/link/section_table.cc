// Numbers and names the sections, and places those that no segment holds.
#include "server/link/layout.h"
#include "server/link/passes.h"

namespace omos::linker {

// The sections that are not loaded have no place in the file yet, and no section has its number.
// This numbers and names them all, and puts the unloaded ones and the section table behind the
// segments.
void finish_section_table(Linker& linker) {
  linker.made.section_names = &linker.new_output(".shstrtab", SHT_STRTAB, 0);
  StringTableBuilder names;
  uint32_t index = 0;
  for (OutputSection* section : linker.outputs) {
    section->index = ++index;
    section->name_offset = names.add(section->name);
  }
  linker.made.section_names->append(names.take());
  uint64_t end = sizeof(Elf64_Ehdr) + linker.segments.size() * sizeof(Elf64_Phdr);
  for (const Elf64_Phdr& segment : linker.segments)
    if (segment.p_type == PT_LOAD) end = std::max(end, segment.p_offset + segment.p_filesz);
  for (OutputSection* section : linker.outputs) {
    if (section->in_segment) continue;
    section->file_offset = align_up(end, std::min(section->alignment, page_size));
    if (section->type != SHT_NOBITS) end = section->file_offset + section->size;
  }
  for (OutputSection& section : linker.output_storage) {
    if (section.host == nullptr) continue;
    section.index = section.host->index;
    section.file_offset = file_offset_of(section);
  }
  linker.section_table_offset = align_up(end, 8);
}

}  // namespace omos::linker
