// Checks an ELF file's header and finds its section table.
#include "server/link/elf_view.h"

namespace omos::linker {

StringTable::StringTable(Bytes bytes) {
  if (bytes.empty()) return;
  if (bytes.back() != 0) fail("a string table does not end in a zero");
  text_ = text_of(bytes);
}

std::string foreign_architecture(Bytes bytes) {
  if (!is_elf(bytes) || bytes.size() < offsetof(Elf64_Ehdr, e_version)) return {};
  if (bytes[EI_DATA] != ELFDATA2LSB) return "a big-endian machine";
  switch (const auto machine = load<uint16_t>(bytes, offsetof(Elf64_Ehdr, e_machine))) {
    case EM_X86_64:
      return bytes[EI_CLASS] == ELFCLASS64 ? "" : "x32";
    case EM_386:
      return "i386";
    case EM_ARM:
      return "ARM";
    case EM_AARCH64:
      return "AArch64";
    case EM_RISCV:
      return "RISC-V";
    default:
      return fmt::format("ELF machine {}", machine);
  }
}

ElfView::ElfView(Bytes contents) : bytes(contents), header(load<Elf64_Ehdr>(contents)) {
  if (!is_elf(bytes) || !foreign_architecture(bytes).empty()) fail("not ELF for x86-64");
  if (header.e_shoff == 0) fail("it has no section table");
  if (header.e_shentsize != sizeof(Elf64_Shdr)) fail("its section headers have the wrong size");
  // Numbers too large for the header are kept in section 0.
  const auto first = load<Elf64_Shdr>(bytes, header.e_shoff);
  const uint64_t count = header.e_shnum != 0 ? header.e_shnum : first.sh_size;
  if (count > bytes.size()) fail("it claims {} sections", count);
  sections = Table<Elf64_Shdr>(slice(bytes, header.e_shoff, count * sizeof(Elf64_Shdr)));
  const uint32_t names_index = header.e_shstrndx == SHN_XINDEX ? first.sh_link : header.e_shstrndx;
  names = StringTable(this->contents(sections.at(names_index, "section")));
}

StringTable ElfView::linked_strings(const Elf64_Shdr& section) const {
  return StringTable(contents(sections.at(section.sh_link, "section")));
}

Elf64_Shdr ElfView::find(uint32_t section_type) const {
  for (size_t index = 1; index < sections.size(); ++index)
    if (sections[index].sh_type == section_type) return sections[index];
  return {};
}

void fail_damaged(std::string_view file, std::string_view cause) {
  throw FileError(fmt::format("{} is damaged: {}\n  rebuild or reinstall it", file, cause));
}

ElfView open_elf(Bytes bytes, std::string_view file) {
  if (const std::string other = foreign_architecture(bytes); !other.empty())
    throw FileError(fmt::format("{} is for {}, not x86-64\n  rebuild it for x86-64", file, other));
  return reading(file, [&] { return ElfView(bytes); });
}

}  // namespace omos::linker
