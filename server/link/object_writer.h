// Writes the small relocatable objects that the linker makes for itself.
#pragma once

#include <elf.h>

#include <string>
#include <vector>

#include "base/bytes.h"

namespace omos::linker {

class ObjectWriter {
 public:
  static constexpr uint16_t symbol_section = 1;
  static constexpr uint16_t first_section = 4;  // what add_section returns first

  ObjectWriter();
  uint16_t add_section(const std::string& name, Elf64_Shdr header, std::string_view contents = "");
  uint32_t add_global(const std::string& name, Elf64_Sym symbol);
  std::string finish();

 private:
  uint32_t add_string(const std::string& text);
  void place(Elf64_Shdr& header, std::string_view contents);

  std::vector<Elf64_Shdr> sections_{1};
  std::string file_ = std::string(sizeof(Elf64_Ehdr), '\0');
  std::string symbols_ = std::string(sizeof(Elf64_Sym), '\0');
  std::string strings_ = std::string(1, '\0');
};

// A file's bytes as .data, marked by _binary_PATH_start, _binary_PATH_end and _binary_PATH_size.
std::string object_of_raw_data(std::string path, Bytes data);

}  // namespace omos::linker
