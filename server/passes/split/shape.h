// Where a library is cut. Headers, code, constants and RELRO stay; what remains writable moves.
//
// Addresses in this folder are virtual addresses of the original file. A library that cannot be
// shown safe to split makes these functions throw an Error, whose message is the reason.
#pragma once

#include <vector>

#include "base/address.h"
#include "server/elf/elf_module.h"

namespace omos {

struct Cut {
  Range data;              // the part that moves, to the byte
  uint64_t alignment = 0;  // of the distance that it moves by
};

class Shape {
 public:
  explicit Shape(const ElfModule& elf);

  const ElfModule& elf() const { return elf_; }
  const Cut& cut() const { return cut_; }
  // The sections that take up memory.
  const std::vector<Section>& sections() const { return sections_; }
  Range global_offset_table() const { return got_; }

  // For an address that is accessed as it is. The data's end counts as inside it.
  bool moves(uint64_t address) const {
    return cut_.data.start.value <= address && address <= cut_.data.end.value;
  }
  bool symbol_moves(const Elf64_Sym& symbol) const;
  // For a pointer, made at `origin`, to which the program may add an index. Compilers fold
  // constants into those, so one that points at no object could be meant for either side.
  bool pointer_moves(uint64_t pointer, uint64_t origin) const;
  // Whether `address` lies in code, constants or variables rather than in a linker's table.
  bool is_in_object(uint64_t address) const;

 private:
  void find_data();
  void classify_sections();

  const ElfModule& elf_;
  Cut cut_;
  std::vector<Section> sections_;
  std::vector<Range> objects_;
  std::vector<uint64_t> table_targets_;  // places in the linker's tables that code may point at
  uint64_t constants_end_ = 0;
  Range got_;
};

inline Range range_of(const Section& section) {
  return {{section.header.sh_addr}, {section.header.sh_addr + section.header.sh_size}};
}

}  // namespace omos
