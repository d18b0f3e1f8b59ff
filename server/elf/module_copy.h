// A copy of an executable or library that is being changed: its bytes can be overwritten, and
// segments appended. Everything that the original holds keeps its file offset.
#pragma once

#include "server/elf/elf_module.h"

namespace omos {

class ModuleCopy {
 public:
  explicit ModuleCopy(const ElfModule& original);

  uint64_t size() const { return file_.size(); }
  std::span<uint8_t> bytes_at(uint64_t offset, uint64_t size);  // valid until the copy grows
  void put(uint64_t offset, std::string_view bytes);
  uint64_t append(std::string_view bytes);  // at a multiple of 8; returns the offset
  uint64_t append_on_new_page(std::string_view bytes, uint64_t offset_in_page = 0);

  // Adds a PT_LOAD, above all of the original's, from `start` to the end of the file.
  void add_segment(uint64_t start, uint32_t flags);
  // The address of an appended byte, once add_segment() covers it.
  uint64_t address_of(uint64_t offset) const { return offset + appended_bias_; }

  std::vector<Elf64_Phdr>& segments() { return segments_; }
  // Makes a header such as PT_DYNAMIC describe other bytes.
  void move_segment(uint32_t type, uint64_t offset, uint64_t address, uint64_t size);
  // `edit` gets each of the original's section headers, and returns whether it changed it.
  void edit_sections(const std::function<bool(Elf64_Shdr&)>& edit);
  // For a table that has outgrown its place. It comes after the last change to segments().
  void move_program_headers(uint64_t offset, uint64_t address);

  std::string finish() &&;

 private:
  const ElfModule& original_;
  std::string file_;
  Elf64_Ehdr header_;
  std::vector<Elf64_Phdr> segments_;
  uint64_t appended_bias_ = 0;  // an appended byte's address, less its offset
};

}  // namespace omos
