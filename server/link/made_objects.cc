// Builds objects in memory. The symbols of raw data are spelled as GNU ld spells them.
#include "server/link/made_objects.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "server/elf/elf_builder.h"
#include "server/link/elf_input.h"

namespace omos::linker {

namespace {

std::optional<std::string> widened(Bytes file) {
  const auto header = load<Elf32_Ehdr>(file);
  const RecordArray<Elf32_Shdr> sections(
      slice(file, header.e_shoff, header.e_shnum * sizeof(Elf32_Shdr)));
  const auto contents = [&](const Elf32_Shdr& section) {
    return slice(file, section.sh_offset, section.sh_size);
  };
  const StringTable names(contents(sections.at(header.e_shstrndx, "section")));
  ElfBuilder object;
  std::map<uint32_t, uint16_t> numbers{{SHN_ABS, SHN_ABS}};
  for (uint32_t index = 1; index < sections.size(); ++index) {
    const Elf32_Shdr section = sections[index];
    if (section.sh_type == SHT_REL || section.sh_type == SHT_RELA) return std::nullopt;
    if ((section.sh_flags & SHF_ALLOC) == 0) continue;
    numbers[index] = object.add_section(
        names.at(section.sh_name),
        {.sh_type = section.sh_type,
         .sh_flags = section.sh_flags,
         .sh_size = section.sh_size,
         .sh_addralign = section.sh_addralign},
        section.sh_type != SHT_NOBITS ? std::optional(text_of(contents(section))) : std::nullopt);
  }
  for (const Elf32_Shdr section : sections) {
    if (section.sh_type != SHT_SYMTAB) continue;
    const StringTable strings(contents(sections.at(section.sh_link, "section")));
    for (const Elf32_Sym symbol : RecordArray<Elf32_Sym>(contents(section)))
      if (ELF32_ST_BIND(symbol.st_info) != STB_LOCAL && numbers.contains(symbol.st_shndx))
        object.add_global(strings.at(symbol.st_name),
                          {0, symbol.st_info, symbol.st_other, numbers[symbol.st_shndx],
                           symbol.st_value, symbol.st_size});
  }
  return object.finish_object();
}

}  // namespace

std::optional<std::string> object_of_foreign_data(Bytes file) {
  if (file[EI_DATA] != ELFDATA2LSB || load<Elf32_Ehdr>(file).e_type != ET_REL) return std::nullopt;
  if (file[EI_CLASS] == ELFCLASS32) return widened(file);
  for (const Elf64_Shdr section : ElfFile::with_sections(file).sections)
    if (section.sh_type == SHT_RELA && section.sh_size != 0) return std::nullopt;
  std::string own(text_of(file));
  std::memcpy(&own[offsetof(Elf64_Ehdr, e_machine)], &native_machine, sizeof native_machine);
  return own;
}

std::string object_of_raw_data(std::string path, Bytes data) {
  constexpr uint8_t global = ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT);
  std::ranges::replace_if(path, [](unsigned char byte) { return std::isalnum(byte) == 0; }, '_');
  ElfBuilder object;
  const uint16_t section = object.add_section(
      ".data", {.sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC | SHF_WRITE}, text_of(data));
  const auto mark = [&](const char* suffix, uint16_t home, uint64_t value) {
    object.add_global("_binary_" + path + suffix, {0, global, STV_DEFAULT, home, value});
  };
  mark("_start", section, 0);
  mark("_end", section, data.size());
  mark("_size", SHN_ABS, data.size());
  return object.finish_object();
}

std::string object_of_addresses(const std::string& path, Bytes file) {
  if (!has_elf_magic(file)) fail("{} is not an ELF file, so it has no symbols to take", path);
  const ElfFile elf = open_elf(file, path);
  ElfBuilder object;
  reading(path, [&] {
    const SymbolSection table = elf.symbols(SHT_SYMTAB);
    for (Elf64_Sym symbol : table.entries) {
      const uint8_t type = ELF64_ST_TYPE(symbol.st_info);
      if (ELF64_ST_BIND(symbol.st_info) == STB_LOCAL || symbol.st_shndx == SHN_UNDEF ||
          symbol.st_shndx == SHN_COMMON || type == STT_TLS)
        continue;
      // The output may have start-up code of its own, with the same names.
      symbol.st_info = ELF64_ST_INFO(STB_WEAK, type);
      symbol.st_shndx = SHN_ABS;
      const std::string_view name = table.names.at(symbol.st_name);
      if (name.find('@') == std::string_view::npos) object.add_global(name, symbol);
    }
  });
  return object.finish_object();
}

}  // namespace omos::linker
