// The symbols are spelled as GNU ld spells them.
#include "server/link/raw_data.h"

#include <algorithm>
#include <cctype>

#include "server/elf/elf_builder.h"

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

}  // namespace omos::linker
