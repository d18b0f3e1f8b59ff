// The records of a link's symbols and input files.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "server/elf/symbol_encoding.h"
#include "server/link/arena.h"
#include "server/link/elf_input.h"
#include "server/link/link.h"
#include "server/link/section.h"

namespace omos::linker {

struct InputFile;

// Of two definitions the lower rank wins, and of equal ones the first.
enum class Rank : uint8_t {
  strong,
  common,
  weak,
  lto_weak,  // machine code keeps its COMDAT groups, so it must prevail
  shared,
  yielding_strong,
  yielding_weak,
  yielding_shared,
  undefined,
};

struct alignas(64) Symbol {
  std::string_view name() const { return {name_data, name_size}; }
  bool defined() const { return rank != Rank::undefined; }
  bool from_library() const { return rank == Rank::shared || rank == Rank::yielding_shared; }
  bool defined_here() const { return defined() && !from_library(); }
  bool absolute() const { return section == nullptr && !from_library(); }  // or undefined: zero
  bool dead() const { return discarded || (section != nullptr && !section->alive); }
  bool hidden() const { return visibility == STV_HIDDEN || visibility == STV_INTERNAL; }
  uint64_t address() const { return section != nullptr ? section->address_at(value) : value; }
  uint64_t size() const;
  std::string display_name() const;

  const char* name_data = "";
  uint32_t name_size = 0;
  uint32_t offer = 0;  // the archive index entry that could define it, counted from 1
  InputFile* file = nullptr;
  InputSection* section = nullptr;
  uint64_t value = 0;
  uint32_t likely_member = no_index;  // for read_ahead.cc alone
  uint32_t index = no_index;          // in its file's symbol table
  uint32_t slots = 0;                 // into Linker::slots
  uint32_t first_mention = 0;         // for patch/mentions.h alone
  uint16_t version = VER_NDX_GLOBAL;  // in the numbering of its library, or of the output
  Rank rank = Rank::undefined;
  uint8_t type : 4 = STT_NOTYPE;
  uint8_t binding : 4 = STB_GLOBAL;
  uint8_t visibility : 2 = STV_DEFAULT;
  bool entered : 1 = false;  // see SymbolTable
  bool common : 1 = false;
  bool discarded : 1 = false;  // its section was left out
  bool has_version_suffix : 1 = false;
  bool offer_yields : 1 = false;
  bool offered_twice : 1 = false;
  bool prefers_offer : 1 = false;  // to the library that defines it, which comes later
  bool names_group : 1 = false;    // a COMDAT group with this signature has been kept
  bool redirected : 1 = false;     // by --wrap

  bool wanted : 1 = false;            // something needs a definition, so archives are searched
  bool strong_reference : 1 = false;  // from an object
  bool in_object : 1 = false;         // machine code or the request mentions it
  bool in_library : 1 = false;        // a library that will be loaded mentions it
  bool library_defines : 1 = false;
  bool library_uses : 1 = false;
  bool confined : 1 = false;  // by a renaming, so that it is local even in a relocatable output
  bool excluded : 1 = false;  // by --exclude-libs, noted before LTO loses its archive
  bool exported : 1 = false;
  bool listed : 1 = false;          // in a dynamic list
  bool preemptible : 1 = false;     // ld.so decides what it means
  bool imported : 1 = false;        // preemptible, and a relocation uses it
  bool address_is_plt : 1 = false;  // its PLT entry stands for it everywhere
  bool copied : 1 = false;          // by a copy relocation
  bool reported : 1 = false;
};
static_assert(sizeof(Symbol) == 64, "one cache line");

// Indices of a symbol's entries in the GOT, the PLT, .dynsym and .symtab.
struct Slots {
  uint32_t got = no_index;
  uint32_t thread_offset = no_index;
  uint32_t tls_pair = no_index;
  uint32_t tls_descriptor = no_index;
  uint32_t plt = no_index;
  uint32_t dynamic_index = 0;
  uint32_t static_index = 0;  // where relocations are kept, or room is left
};

struct InputFile {
  // Fills in where a file that was read came from.
  void take_origin(const InputFile& origin) {
    name = origin.name;
    input = origin.input;
    position = origin.position;
    from_archive = origin.from_archive;
  }

  std::string name;  // for messages: PATH or ARCHIVE(MEMBER)
  const LinkInput* input = nullptr;
  size_t position = 0;  // of `input`
  bool from_archive = false;
  ElfFile elf;
  RecordArray<Elf64_Sym> elf_symbols;
  StringTable strings;
};

// A CIE or FDE of .eh_frame.
struct InputFrame {
  bool is_live_fde() const {
    return code != nullptr && code->alive && code->size != 0 && section->alive;
  }

  InputSection* section;
  uint32_t offset;
  uint32_t size;
  uint32_t first_relocation;
  uint32_t end_relocation;
  uint32_t cie = no_index;   // no_index in a CIE
  uint32_t next = no_index;  // another FDE for the same code
  uint32_t output_offset = no_index;
  const InputSection* code = nullptr;
  uint64_t code_offset = 0;
};

struct SectionGroup {
  size_t size() const { return words.empty() ? 1 : words.size() - 1; }
  uint32_t member(size_t number) const { return words.empty() ? index : words[number + 1]; }
  bool is_comdat() const { return words.empty() || (words[0] & GRP_COMDAT) != 0; }

  uint32_t index;               // of its SHT_GROUP section, or of a .gnu.linkonce one
  uint32_t signature;           // a symbol's index
  RecordArray<uint32_t> words;  // flags, then section indices; none for .gnu.linkonce
  Symbol* name = nullptr;       // the record of its signature
  bool loaded = true;
  bool kept = true;
};

// An input relocation that ld.so must finish.
struct DeferredRelocation {
  const InputSection* section;
  size_t index;
};

// How relocations get at a symbol, once addresses are final. All but `other` are short cuts.
enum class Reach : uint8_t {
  direct,  // by its entry in ObjectFile::addresses
  plt,     // which entry is that of its PLT entry, and serves for calls
  merged,  // a merged section: the entry points to its MergedPieces, and the addend chooses one
  dead,
  other,
};

// Entries that follow each other in one of the output's tables.
struct EntryRun {
  uint32_t first = 0;
  uint32_t count = 0;
};

// In .rela.dyn, where all the relative ones come first.
struct RelocationRuns {
  EntryRun relative;
  EntryRun symbolic;
};

struct ObjectFile : InputFile {
  enum class Stack : uint8_t { unstated, plain, executable };

  explicit ObjectFile(std::pmr::memory_resource* memory = std::pmr::get_default_resource())
      : symbols(memory), sections(memory), section_at(memory), groups(memory), frames(memory) {}

  // The section that a symbol lies in, or 0 if it is undefined, absolute or common.
  uint32_t section_index(size_t index, const Elf64_Sym& symbol) const {
    if (symbol.st_shndx == SHN_XINDEX) return extended_indices[index];
    return symbol.st_shndx < SHN_LORESERVE ? symbol.st_shndx : 0;
  }
  // Most local symbols have no record of their own; one is made in `scratch`.
  Symbol& symbol(size_t index, Symbol& scratch) {
    if (index >= symbols.size()) fail_damaged(name, "a relocation's symbol does not exist");
    if (symbols[index] != nullptr) return *symbols[index];
    const Elf64_Sym raw = elf_symbols[index];
    const uint32_t home = section_index(index, raw);
    scratch.file = this;
    scratch.section = section_at[home];
    scratch.value = raw.st_value;
    scratch.index = index;
    scratch.rank = Rank::strong;
    scratch.type = ELF64_ST_TYPE(raw.st_info);
    scratch.binding = STB_LOCAL;
    scratch.discarded = home != 0 && scratch.section == nullptr;
    return scratch;
  }
  InputSection* section_of(size_t index) const {
    if (index >= symbols.size()) fail_damaged(name, "a relocation's symbol does not exist");
    if (symbols[index] != nullptr) return symbols[index]->section;
    return section_at[section_index(index, elf_symbols[index])];
  }
  // For a loop over all its symbols, which lie all over memory, as do their sections.
  void prefetch_symbols_after(size_t index) const {
    if (index + 16 >= symbols.size()) return;
    __builtin_prefetch(symbols[index + 16]);
    if (symbols[index + 8] != nullptr) __builtin_prefetch(symbols[index + 8]->section);
  }

  RecordArray<uint32_t> extended_indices;
  uint32_t first_global = 0;
  uint32_t turn = 0;  // how many objects were entered before it
  bool has_link_order = false;
  bool has_sframe = false;
  bool has_lto_code = false;
  bool has_versions = false;  // in its symbols' names
  bool has_warnings = false;  // in .gnu.warning sections
  Stack stack = Stack::unstated;
  ArenaVector<Symbol*> symbols;           // what each index refers to
  ArenaVector<InputSection> sections;     // never resized once filled
  ArenaVector<InputSection*> section_at;  // by index; null for those that another file supplies
  ArenaVector<SectionGroup> groups;
  ArenaVector<InputFrame> frames;
  uint64_t frames_offset = 0;  // where its FDEs start in .eh_frame; their offsets count from it
  std::map<uint32_t, uint32_t> properties;
  std::span<DeferredRelocation> relative_relocations;
  std::vector<DeferredRelocation> symbolic_relocations;
  std::span<Reach> reaches;  // by symbol index, as are the addresses
  std::span<uint64_t> addresses;
  EntryRun local_symbols;  // in .symtab
  RelocationRuns dynamic_relocations;
};

struct SharedFile : InputFile {
  struct Import {
    Symbol* symbol;
    bool weak;
  };
  struct Offer {
    Symbol* symbol;
    uint32_t index;  // in this file's symbol table
    Rank rank;       // undefined if only those who name its version can have it
  };
  uint16_t version_of(size_t index) const {
    return index < versions.size() ? versions[index] : VER_NDX_GLOBAL;
  }

  std::string_view version_name(uint16_t number) const {
    return number < version_names.size() ? version_names[number] : "";
  }

  std::string_view soname;
  std::string_view run_path;
  std::string_view auditors;
  std::vector<std::string_view> dependencies;
  RecordArray<uint16_t> versions;
  std::vector<std::string_view> version_names;  // by index; empty for the base
  std::vector<Symbol*> records;                 // by symbol index, if they were made ahead
  std::vector<Offer> definitions;
  std::vector<Import> references;
  bool needed = false;
};

// FILE:(SECTION+OFFSET), with the function there if one is known.
std::string describe_place(const InputSection& section, uint64_t offset);

}  // namespace omos::linker
