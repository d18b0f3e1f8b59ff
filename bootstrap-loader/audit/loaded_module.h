// An ELF file as the kernel or ld.so has mapped it into this process.
#pragma once

#include <span>

#include "bootstrap-loader/freestanding/dynamic_tables.h"
#include "bootstrap-loader/image.h"

namespace omos::bare {

// Writes a CallInstruction over a module's code. False if `site` is null, or that cannot be done.
bool write_branch(uint8_t opcode, const char* site, const void* target);

class LoadedModule {
 public:
  static LoadedModule executable(const Process& process);
  static LoadedModule at(const Elf64_Ehdr& header);

  std::span<const Elf64_Phdr> segments() const { return segments_; }
  // The last one of that type, or null.
  const Elf64_Phdr* find_segment(uint32_t type) const;
  char* address_in(const Elf64_Phdr& segment) const {
    return reinterpret_cast<char*>(bias_ + segment.p_vaddr);
  }
  AddressRange pages() const;
  bool is_movable() const { return bias_ != 0; }
  DynamicTables tables() const;
  void unmap() const;

  // Gives the writable memory in `part` the content that it had when `path` was mapped.
  void reset(const Elf64_Phdr& part, const char* path) const;

 private:
  LoadedModule(uint64_t bias, std::span<const Elf64_Phdr> segments)
      : bias_(bias), segments_(segments) {}
  bool is_mapped_from(const File& file) const;

  uint64_t bias_;
  std::span<const Elf64_Phdr> segments_;
};

}  // namespace omos::bare
