// A bounds-checked view of an ELF file's headers and tables, which copies nothing.
#pragma once

#include <elf.h>

#include <string>

#include "base/bytes.h"

namespace omos::linker {

// Values that older copies of <elf.h> lack.
constexpr uint64_t section_is_large = 0x10000000;  // SHF_X86_64_LARGE
constexpr uint32_t large_common_index = 0xff02;    // SHN_X86_64_LCOMMON
constexpr uint32_t zstd_compressed = 2;            // ELFCOMPRESS_ZSTD

// Records at any alignment: archive members are aligned to two bytes only.
template <typename T>
class Table {
 public:
  Table() = default;
  explicit Table(Bytes bytes) : data_(bytes.data()), size_(bytes.size() / sizeof(T)) {}
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T operator[](size_t index) const {
    T record;
    std::memcpy(&record, data_ + index * sizeof(T), sizeof(T));
    return record;
  }
  T at(size_t index, std::string_view what) const {
    if (index >= size_) fail("{} {} does not exist", what, index);
    return (*this)[index];
  }

 private:
  const uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

template <typename T>
void store(uint8_t* place, T value) {
  std::memcpy(place, &value, sizeof(T));
}

class StringTable {
 public:
  StringTable() = default;
  explicit StringTable(Bytes bytes);
  void check(uint64_t offset) const {
    if (offset >= text_.size()) fail("a name at offset {} lies outside its table", offset);
  }
  std::string_view at(uint64_t offset) const {
    check(offset);
    return text_.data() + offset;  // the table ends in a zero
  }

 private:
  std::string_view text_ = {"\0", 1};
};

struct ElfView {
  ElfView() = default;
  explicit ElfView(Bytes contents);  // throws unless it is ELF for x86-64

  Bytes contents(const Elf64_Shdr& section) const {
    return slice(bytes, section.sh_offset, section.sh_size);
  }
  std::string_view name(const Elf64_Shdr& section) const { return names.at(section.sh_name); }
  StringTable linked_strings(const Elf64_Shdr& section) const;
  Elf64_Shdr find(uint32_t section_type) const;  // the first of that type, or all zero

  Bytes bytes;
  Elf64_Ehdr header{};
  Table<Elf64_Shdr> sections;
  StringTable names;
};

inline bool is_elf(Bytes bytes) { return text_of(bytes).starts_with(ELFMAG); }
inline bool is_common(const Elf64_Sym& symbol) {
  return symbol.st_shndx == SHN_COMMON || symbol.st_shndx == large_common_index;
}
// What an ELF file was made for, if that is not x86-64; otherwise empty.
std::string foreign_architecture(Bytes bytes);

// An error that already names its file.
class FileError : public Error {
 public:
  explicit FileError(const std::string& message) : Error(Status::unbuildable, message) {}
};
[[noreturn]] void fail_damaged(std::string_view file, std::string_view cause);

// Runs `read`, and blames the file for what it throws.
template <typename Read>
auto reading(std::string_view file, const Read& read) {
  try {
    return read();
  } catch (const FileError&) {
    throw;
  } catch (const Error& error) {
    if (error.status() != Status::unbuildable) throw;  // the machine is at fault
    fail_damaged(file, error.what());
  }
}

// Like the constructor, with errors that name the file.
ElfView open_elf(Bytes bytes, std::string_view file);

}  // namespace omos::linker
