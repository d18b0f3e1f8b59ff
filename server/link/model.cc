// The less busy methods of the link's records.
#include "server/link/model.h"

#include <algorithm>

#include "base/text.h"

namespace omos::linker {

void OutputSection::append(InputSection& member) {
  constexpr uint64_t address_space = uint64_t{1} << 47;
  member.output = this;
  member.offset = align_up(size, member.alignment());
  size = member.offset + member.size;
  if (size > address_space) fail("section {} is larger than the address space", name);
  alignment = std::max(alignment, member.alignment());
}

void OutputSection::append(uint64_t part_size, std::function<void(uint8_t*)> fill) {
  if (part_size != 0) parts.push_back({size, part_size, std::move(fill)});
  size += part_size;
}

void OutputSection::append(std::string contents) {
  const size_t part_size = contents.size();
  append(part_size, [text = std::move(contents)](uint8_t* out) {
    std::copy(text.begin(), text.end(), reinterpret_cast<char*>(out));
  });
}

Elf64_Shdr InputSection::header() const { return file->elf.sections[index]; }

const char* InputSection::c_name() const {
  return file != nullptr ? file->elf.names.unchecked(header().sh_name) : "";
}

uint64_t Symbol::size() const {
  if (common) return section->size;
  return file != nullptr && index < file->elf_symbols.size() ? file->elf_symbols[index].st_size : 0;
}

std::string Symbol::display_name() const {
  if (binding != STB_LOCAL) return demangled(name());
  if (type == STT_SECTION && section != nullptr) return std::string(section->name());
  return demangled(file->strings.at(file->elf_symbols[index].st_name));
}

std::string describe_place(const InputSection& section, uint64_t offset) {
  const ObjectFile& file = *section.file;
  std::string place = fmt::format("{}:({}+{:#x})", file.name, section.name(), offset);
  for (size_t index = 1; index < file.elf_symbols.size(); ++index) {
    const Elf64_Sym symbol = file.elf_symbols[index];
    if (file.section_index(index, symbol) == section.index &&
        offset - symbol.st_value < symbol.st_size)
      return fmt::format("{}, in {}", place, demangled(file.strings.at(symbol.st_name)));
  }
  return place;
}

}  // namespace omos::linker
