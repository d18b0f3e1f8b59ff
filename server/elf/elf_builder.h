// Writes a new ELF file in memory, from sections and global symbols. The linker, whose output is
// never in memory as a whole, calls the encoders itself.
#pragma once

#include <optional>

#include "server/elf/encoders.h"

namespace omos {

// Pads `file` to a multiple of 8 bytes, appends `bytes`, and returns their offset.
uint64_t append_aligned(std::string& file, std::string_view bytes);

class ElfBuilder {
 public:
  // Sections are numbered from 1 in the order of these calls. `contents` must last until the file
  // is finished. Without them, the header has its offset and size already.
  uint16_t add_section(std::string_view name, Elf64_Shdr header,
                       std::optional<std::string_view> contents = std::nullopt);
  uint32_t add_global(std::string_view name, Elf64_Sym symbol);  // returns its index

  // Appends the sections' contents, the symbol table and the section table to `file`, and
  // overwrites its start with the file header and the program headers.
  // The caller will insert `omitted` bytes, a multiple of 8, in front of what is appended.
  void finish(std::string& file, uint16_t type, std::vector<Elf64_Phdr> segments,
              uint64_t omitted = 0);
  // A relocatable object that needs no executable stack.
  std::string finish_object();

 private:
  std::vector<Elf64_Shdr> sections_;
  std::vector<std::optional<std::string_view>> contents_;
  StringTableBuilder section_names_;
  std::vector<Elf64_Sym> symbols_{1};
  StringTableBuilder symbol_names_;
};

}  // namespace omos
