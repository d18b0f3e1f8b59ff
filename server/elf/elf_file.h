// The reader of ELF files. It checks bounds and copies nothing, and its errors do not name the
// file.
//
// A file describes its tables twice: in the section headers, by which linkers go, and in the
// program headers and dynamic entries, by which ld.so goes. ElfFile finds tables the first way and
// ElfModule the second. Both decode them with the functions at the end of this header.
#pragma once

#include <elf.h>

#include <functional>
#include <vector>

#include "server/arch/machine.h"
#include "server/elf/records.h"

namespace omos {

// The machine whose files ElfModule accepts, and that the files written here are for.
constexpr uint16_t native_machine = arch::machine.elf_number;

inline bool has_elf_magic(Bytes bytes) { return text_of(bytes).starts_with(ELFMAG); }

// .symtab or .dynsym.
struct SymbolSection {
  RecordArray<Elf64_Sym> entries;
  StringTable names;
  uint32_t first_global = 0;
};

// A 64-bit little-endian file. The bytes must outlive it.
struct ElfFile {
  ElfFile() = default;
  // Reads the file header alone, so `sections` stays empty.
  explicit ElfFile(Bytes file) : bytes(file), header(load<Elf64_Ehdr>(file)) {}
  // Throws if the section table is absent or damaged.
  static ElfFile with_sections(Bytes file);

  Elf64_Phdr segment(size_t index) const {  // below header.e_phnum
    return load<Elf64_Phdr>(bytes, header.e_phoff + index * sizeof(Elf64_Phdr));
  }
  Bytes contents(const Elf64_Phdr& program_header) const {
    return slice(bytes, program_header.p_offset, program_header.p_filesz);
  }

  Elf64_Shdr find(uint32_t section_type) const;  // the last of that type, or all zero
  Bytes contents(const Elf64_Shdr& section) const {
    return slice(bytes, section.sh_offset, section.sh_size);
  }
  template <typename T>
  RecordArray<T> records(const Elf64_Shdr& section) const {
    return RecordArray<T>(contents(section));
  }
  std::string_view name(const Elf64_Shdr& section) const { return names.at(section.sh_name); }
  StringTable linked_strings(const Elf64_Shdr& section) const;
  SymbolSection symbols(uint32_t section_type) const;  // empty if there is no such section

  Bytes bytes;
  Elf64_Ehdr header{};
  RecordArray<Elf64_Shdr> sections;
  StringTable names;  // of the sections
};

// The entries before DT_NULL, or all of them if there is none.
RecordArray<Elf64_Dyn> read_dynamic_entries(Bytes table);

// A version that a file defines, or that it needs of a library. Names are offsets into the dynamic
// string table.
struct VersionRecord {
  uint32_t name = 0;
  uint32_t library = 0;  // of a needed version
  uint16_t index = 0;    // without the hidden bit
  uint16_t flags = 0;    // VER_FLG_BASE, VER_FLG_WEAK
  bool hidden = false;
};
using VersionVisitor = std::function<void(const VersionRecord&)>;
// Both tables are linked lists, so `table` may go on past their end.
void for_each_defined_version(Bytes table, const VersionVisitor& visit);
void for_each_needed_version(Bytes table, const VersionVisitor& visit);

// Calls `visit` with the contents of each note of this type that GNU defines. Property notes are
// padded to 8 bytes, and all others to 4.
void for_each_gnu_note(Bytes notes, uint32_t type, const std::function<void(Bytes)>& visit);

// The addresses that a DT_RELR table relocates, in its order.
std::vector<uint64_t> read_packed_relocations(Bytes table);

class ElfModule;
// A program runs without section headers, so a file with damaged ones is taken to have none.
ElfFile sections_of(const ElfModule& elf);

}  // namespace omos
