// An executable or shared library as ld.so sees it, read into plain structures. elf_file.h has the
// reader beneath it, which also serves objects and full symbol tables.
#pragma once

#include <elf.h>

#include <any>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <typeindex>
#include <vector>

#include "base/bytes.h"
#include "base/files.h"

namespace omos {

enum class ElfKind {
  not_elf,  // a script, an archive, text, an empty file
  foreign,  // ELF, but not 64-bit, little-endian and for this machine
  damaged,  // its headers or segments lie outside the file
  object,   // ET_REL
  module,   // ET_EXEC or ET_DYN
  other,    // a core file, say
};

// What a file's headers alone say.
struct ElfProbe {
  ElfKind kind = ElfKind::not_elf;
  uint16_t type = ET_NONE;
  bool is_dynamic = false;  // has PT_DYNAMIC, as a static PIE does too
  std::string interpreter;  // empty if none
  std::string problem;      // unless a module: one line, to follow "PATH: "
};

struct DynamicSymbol {
  std::string name;
  std::string version;       // empty if it has none
  std::string version_file;  // the library that a needed version is expected in
  uint64_t value = 0;
  uint64_t size = 0;
  uint16_t section = SHN_UNDEF;
  uint16_t version_index = VER_NDX_GLOBAL;  // without the hidden bit
  bool version_hidden = false;              // name@VERSION rather than name@@VERSION
  uint8_t type = STT_NOTYPE;
  uint8_t binding = STB_LOCAL;
  uint8_t visibility = STV_DEFAULT;

  bool is_defined() const { return section != SHN_UNDEF; }
};

using SymbolSelection = std::vector<std::reference_wrapper<const DynamicSymbol>>;

// An entry of DT_VERDEF (`file` is empty) or of DT_VERNEED.
struct SymbolVersion {
  std::string name;
  std::string file;
  uint16_t index = 0;
  uint16_t flags = 0;  // VER_FLG_BASE, VER_FLG_WEAK
  bool hidden = false;
};

// The Bloom filter of DT_GNU_HASH, which rules out most names at the cost of one word.
struct SymbolFilter {
  Bytes words;  // empty if it rules out nothing
  uint32_t shift = 0;

  bool may_hold(uint32_t hash) const {
    if (words.empty()) return true;
    const auto word = load<uint64_t>(words, 8 * ((hash / 64) & (words.size() / 8 - 1)));
    return ((word >> hash % 64) & (word >> (hash >> shift % 32) % 64) & 1) != 0;
  }
};

struct Section {
  std::string name;
  Elf64_Shdr header{};
};

// Addresses here are the file's virtual addresses. Everything but sections() comes from the
// program headers and the dynamic section, as it does for ld.so. Tables are read on first use, so
// a module must not be shared between threads. Damage throws an Error that names the file.
class ElfModule {
 public:
  static ElfProbe probe(Bytes file);
  static ElfProbe probe(const std::string& path);  // throws only if the file cannot be read
  static std::shared_ptr<const ElfModule> open(const std::string& path);
  explicit ElfModule(const std::string& path);

  const std::string& path() const { return path_; }
  Bytes bytes() const { return file_.bytes(); }
  const Elf64_Ehdr& header() const { return header_; }
  const std::vector<Elf64_Phdr>& segments() const { return segments_; }
  const Elf64_Phdr* segment(uint32_t type) const;  // the first of that type, or null
  // The PT_LOAD whose memory holds `address`, or null.
  const Elf64_Phdr* segment_at(uint64_t address) const;
  // From `address` to the end of its segment's bytes in the file.
  Bytes bytes_from(uint64_t address) const;
  Bytes bytes_at(uint64_t address, uint64_t size) const;
  uint64_t file_offset(uint64_t address) const;

  const std::string& interpreter() const { return interpreter_; }
  const std::string& soname() const { return soname_; }
  const std::vector<std::string>& needed() const { return needed_; }
  const std::optional<std::string>& rpath() const { return rpath_; }
  const std::optional<std::string>& runpath() const { return runpath_; }
  const std::vector<Elf64_Dyn>& dynamic_entries() const { return dynamic_; }  // without DT_NULL
  std::optional<uint64_t> dynamic_value(int64_t tag) const;  // of the last entry with that tag
  std::optional<uint64_t> dynamic_entry_address(int64_t tag) const;  // likewise
  std::string_view dynamic_string(uint64_t offset) const;

  // Indexed as relocations index them: entry 0 is the null symbol.
  const std::vector<DynamicSymbol>& symbols() const;
  uint32_t count_symbols() const;       // without reading them
  SymbolSelection imports() const;      // the named symbols that it leaves undefined, weak or not
  SymbolSelection definitions() const;  // the symbols that it defines
  const std::vector<SymbolVersion>& versions() const;
  // The indices of the symbols with this name that ld.so reaches through the hash table, in order.
  std::vector<uint32_t> find_symbols(std::string_view name) const;
  // The first of those that is defined.
  std::optional<DynamicSymbol> find_definition(std::string_view name) const;
  SymbolFilter symbol_filter() const;
  // One entry, without reading the whole table.
  DynamicSymbol symbol(uint32_t index) const;

  std::span<const Elf64_Rela> relocations() const;      // DT_RELA; DT_RELR is not expanded
  std::span<const Elf64_Rela> plt_relocations() const;  // DT_JMPREL
  std::vector<uint64_t> packed_relocations() const;     // the addresses that DT_RELR relocates

  const std::vector<Section>& sections() const;  // empty if absent or damaged
  const Section* section(std::string_view name) const;
  std::string build_id() const;  // hexadecimal; empty if none

  // A `Facts` that is constructed from this module on first use, and kept with it.
  template <typename Facts>
  const Facts& remembered() const {
    std::any& facts = facts_[typeid(Facts)];
    if (!facts.has_value()) facts.emplace<Facts>(*this);
    return *std::any_cast<Facts>(&facts);
  }

 private:
  Bytes bytes_across_segments(uint64_t address) const;
  void read_dynamic_section();
  std::span<const Elf64_Rela> relocation_table(int64_t address_tag, int64_t size_tag) const;

  // The addresses of the tables that each lookup needs; 0 where one is absent.
  struct Tables {
    uint64_t symbols = 0;
    uint64_t symbol_versions = 0;
    uint64_t gnu_hash = 0;
    uint64_t sysv_hash = 0;
    Bytes strings;
  };

  std::string path_;
  MappedFile file_;
  Elf64_Ehdr header_{};
  std::vector<Elf64_Phdr> segments_;
  std::vector<Elf64_Dyn> dynamic_;
  Tables tables_;
  std::string interpreter_;
  std::string soname_;
  std::vector<std::string> needed_;
  std::optional<std::string> rpath_;
  std::optional<std::string> runpath_;
  mutable std::optional<std::vector<DynamicSymbol>> symbols_;
  mutable std::optional<std::vector<DynamicSymbol>> imports_;
  mutable std::optional<std::vector<SymbolVersion>> versions_;
  mutable std::optional<std::vector<Section>> sections_;
  mutable std::map<std::type_index, std::any> facts_;
};

}  // namespace omos
