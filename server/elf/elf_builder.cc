// The sections come in the order in which they were added, then .symtab, .strtab and .shstrtab.
#include "server/elf/elf_builder.h"

namespace omos {

uint64_t append_aligned(std::string& file, std::string_view bytes) {
  file.resize(align_up(file.size(), 8));
  file += bytes;
  return file.size() - bytes.size();
}

uint16_t ElfBuilder::add_section(std::string_view name, Elf64_Shdr header,
                                 std::optional<std::string_view> contents) {
  header.sh_name = section_names_.add(name);
  sections_.push_back(header);
  contents_.push_back(contents);
  return sections_.size();
}

uint32_t ElfBuilder::add_global(std::string_view name, Elf64_Sym symbol) {
  symbol.st_name = symbol_names_.add(name);
  symbols_.push_back(symbol);
  return symbols_.size() - 1;
}

void ElfBuilder::finish(std::string& file, uint16_t type, std::vector<Elf64_Phdr> segments,
                        uint64_t omitted) {
  const uint32_t symbol_table = sections_.size() + 1;
  add_section(".symtab",
              {.sh_type = SHT_SYMTAB,
               .sh_link = symbol_table + 1,
               .sh_info = 1,
               .sh_addralign = alignof(Elf64_Sym),
               .sh_entsize = sizeof(Elf64_Sym)},
              records_text(symbols_));
  add_section(".strtab", {.sh_type = SHT_STRTAB}, symbol_names_.text());
  const uint16_t section_names = add_section(".shstrtab", {.sh_type = SHT_STRTAB});
  contents_.back() = section_names_.text();  // which by now holds its own name
  for (size_t at = 0; at < sections_.size(); ++at) {
    if (sections_[at].sh_type == SHT_RELA) sections_[at].sh_link = symbol_table;
    if (!contents_[at]) continue;
    sections_[at].sh_offset = omitted + append_aligned(file, *contents_[at]);
    sections_[at].sh_size = contents_[at]->size();
  }
  ElfHeaders headers{.type = type,
                     .segments = std::move(segments),
                     .sections = std::move(sections_),
                     .section_names = section_names};
  headers.section_table_offset = omitted + append_aligned(file, headers.section_table());
  const std::string start = headers.file_start();
  file.replace(0, start.size(), start);
}

std::string ElfBuilder::finish_object() {
  add_section(".note.GNU-stack", {.sh_type = SHT_PROGBITS}, "");
  std::string file(sizeof(Elf64_Ehdr), '\0');
  finish(file, ET_REL, {});
  return file;
}

}  // namespace omos
