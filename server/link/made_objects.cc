// The symbols are spelled as GNU ld spells them.
#include "server/link/made_objects.h"

#include <algorithm>
#include <cctype>

#include "server/elf/elf_builder.h"
#include "server/link/elf_input.h"

namespace omos::linker {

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
