// The encoders of ELF's tables, which everything that writes an ELF file shares. Each turns a
// description into bytes, and leaves it to the caller where in the file they go.
#pragma once

#include <elf.h>

#include <functional>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace omos {

// What the file header and the two header tables say.
struct ElfHeaders {
  std::string file_start() const;  // the file header, then the program headers
  std::string section_table() const;

  uint16_t type = ET_NONE;
  uint8_t os_abi = ELFOSABI_NONE;
  uint64_t entry = 0;
  std::vector<Elf64_Phdr> segments;
  std::vector<Elf64_Shdr> sections;  // numbered from 1
  uint32_t section_names = 0;        // the number of .shstrtab
  uint64_t section_table_offset = 0;
};

class StringTableBuilder {
 public:
  StringTableBuilder() = default;
  // Goes on from an existing table, whose offsets stay valid.
  explicit StringTableBuilder(std::string_view table) : text_(table) {}

  uint32_t add(std::string_view name) {  // returns its offset
    const uint32_t offset = text_.size();
    text_.append(name).push_back('\0');
    return offset;
  }
  const std::string& text() const { return text_; }
  std::string take() { return std::move(text_); }

 private:
  std::string text_ = std::string(1, '\0');
};

// `owner` has three letters, as GNU and FDO do, so the contents start at note_contents_offset.
std::string encode_note(std::string_view owner, uint32_t type, std::string_view contents);
constexpr size_t note_contents_offset = sizeof(Elf64_Nhdr) + 4;

// Appends the DT_NULL that ends them.
std::string encode_dynamic_entries(const std::vector<Elf64_Dyn>& entries);

// A hash table is several arrays, which follow each other in the file.
using HashTableArrays = std::vector<std::string>;
// `hashes` are gnu_hash() of the symbols from index `first` on, which must be sorted by bucket. A
// symbol's bucket is its hash modulo `bucket_count`.
HashTableArrays encode_gnu_hash(const std::vector<uint32_t>& hashes, uint32_t first,
                                uint32_t bucket_count, size_t filter_bits_per_symbol);
// `hashes` are sysv_hash() of all symbols from index 1 on.
HashTableArrays encode_sysv_hash(const std::vector<uint32_t>& hashes);

// Puts a name into the dynamic string table, and returns its offset.
using AddDynamicString = std::function<uint32_t(std::string_view)>;

struct DefinedVersion {
  std::string name;
  std::vector<std::string> parents;
};
// DT_VERDEF. The versions are numbered from 1, and the first only names the file.
std::string encode_defined_versions(const std::vector<DefinedVersion>& versions,
                                    const AddDynamicString& add_string);

struct NeededVersion {
  std::string_view name;
  uint16_t index = 0;  // with the hidden bit
  uint16_t flags = 0;
};
struct VersionsOfLibrary {
  std::string_view library;
  std::vector<NeededVersion> versions;
};
// DT_VERNEED.
std::string encode_needed_versions(const std::vector<VersionsOfLibrary>& libraries,
                                   const AddDynamicString& add_string);

// The words of a DT_RELR table for these even addresses. It is shortest if they ascend.
std::vector<uint64_t> encode_packed_relocations(std::span<const uint64_t> places);

}  // namespace omos
