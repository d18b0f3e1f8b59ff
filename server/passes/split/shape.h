// Where a library is cut. Headers, code and constants stay; RELRO and the data move, each by a
// distance of its own.
//
// Addresses in this folder are virtual addresses of the original file. A library that cannot be
// shown safe to split makes these functions throw an Error, whose message is the reason.
#pragma once

#include <vector>

#include "base/address.h"
#include "server/elf/elf_module.h"

namespace omos {

enum class Part : uint16_t { code, relro, data };

// The parts that move, to the byte. Each moves by a multiple of its alignment.
struct Cut {
  Range relro;
  uint64_t relro_alignment = 0;
  Range data;
  uint64_t data_alignment = 0;

  // For an address that is accessed as it is. The data's end counts as inside it.
  Part part_of(uint64_t address) const {
    if (address < relro.start.value || address > data.end.value) return Part::code;
    return address < data.start.value ? Part::relro : Part::data;
  }
};

class Shape {
 public:
  explicit Shape(const ElfModule& elf);

  const ElfModule& elf() const { return elf_; }
  const Cut& cut() const { return cut_; }
  // The sections that take up memory.
  const std::vector<Section>& sections() const { return sections_; }
  Range global_offset_table() const { return got_; }

  Part part_of(uint64_t address) const { return cut_.part_of(address); }
  bool moves(uint64_t address) const { return part_of(address) != Part::code; }
  Part part_of_symbol(const Elf64_Sym& symbol) const;
  // For a pointer, made at `origin`, to which the program may add an index. Compilers fold
  // constants into those, so one that points at no object could be meant for any part.
  Part part_of_pointer(uint64_t pointer, uint64_t origin) const;
  // Whether `address` lies in code, constants or variables rather than in a linker's table.
  bool is_in_object(uint64_t address) const;
  bool is_in_instructions(uint64_t address) const;

 private:
  void find_parts();
  void classify_sections();

  const ElfModule& elf_;
  Cut cut_;
  std::vector<Section> sections_;
  std::vector<Range> objects_;
  std::vector<Range> instructions_;
  std::vector<uint64_t> table_targets_;  // places in the linker's tables that code may point at
  uint64_t constants_end_ = 0;
  Range got_;
};

inline Range range_of(const Section& section) {
  return {{section.header.sh_addr}, {section.header.sh_addr + section.header.sh_size}};
}

// Whether the linker wrote this section's code, which is only entries of the PLT.
inline bool is_plt(const Section& section) {
  return section.name.starts_with(".plt") || section.name == ".iplt";
}

}  // namespace omos
