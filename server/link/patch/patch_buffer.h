// Gathers the writes of a patch, so that one which is given up leaves the file alone, and bytes
// that stay as they are cost no write.
#pragma once

#include "server/link/patchable_link.h"
#include "server/link/state.h"

namespace omos::linker {

class PatchBuffer {
 public:
  explicit PatchBuffer(const std::string& path);

  void write(uint64_t file_offset, std::string_view bytes);
  void write(const OutputSection& section, uint64_t offset, std::string_view bytes) {
    write(section.file_offset + offset, bytes);
  }
  // The record must be aligned to its size.
  template <typename Record>
  Record read(const OutputSection& section, uint64_t offset) {
    offset += section.file_offset;
    return load<Record>(bytes_of(block_at(offset).bytes), offset % block_size);
  }

  void write_section(const Linker& linker, const InputSection& section);
  // The last part of a table that has grown fills all of it.
  void write_parts(const OutputSection& section);

  uint64_t hash() const;  // of what differs from the file
  std::vector<FileExtent> flush(int fd) const;

 private:
  static constexpr uint64_t block_size = 16 << 10;
  struct Block {
    Bytes changes() const { return bytes_of(bytes).subspan(first, end - first); }
    std::string bytes;
    size_t first = 0;  // of the changes
    size_t end = 0;
  };
  Block& block_at(uint64_t file_offset);

  std::string path_;
  Fd file_;
  std::map<uint64_t, Block> blocks_;  // by offset
};

}  // namespace omos::linker
