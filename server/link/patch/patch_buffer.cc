// Reads blocks of the file as they are needed, and notes what changes in each.
#include "server/link/patch/patch_buffer.h"

#include <fcntl.h>

#include "server/link/contents.h"

namespace omos::linker {

PatchBuffer::PatchBuffer(const std::string& path) : path_(path), file_(open_file(path, O_RDONLY)) {
  ::posix_fadvise(file_.get(), 0, 0, POSIX_FADV_RANDOM);  // or the holes would be read ahead
}

PatchBuffer::Block& PatchBuffer::block_at(uint64_t file_offset) {
  const auto [place, is_new] = blocks_.try_emplace(align_down(file_offset, block_size));
  Block& block = place->second;
  if (!is_new) return block;
  block.bytes.resize(block_size);
  if (::pread(file_.get(), block.bytes.data(), block_size, static_cast<off_t>(place->first)) < 0)
    fail_errno("cannot read {}", path_);
  return block;
}

void PatchBuffer::write(uint64_t file_offset, std::string_view bytes) {
  while (!bytes.empty()) {
    Block& block = block_at(file_offset);
    const size_t at = file_offset % block_size;
    const std::string_view piece = bytes.substr(0, block_size - at);
    if (block.bytes.compare(at, piece.size(), piece) != 0) {
      piece.copy(block.bytes.data() + at, piece.size());
      block.first = block.end == 0 ? at : std::min(block.first, at);
      block.end = std::max(block.end, at + piece.size());
    }
    bytes.remove_prefix(piece.size());
    file_offset += piece.size();
  }
}

void PatchBuffer::write_section(const Linker& linker, const InputSection& section) {
  if (section.output->type == SHT_NOBITS) return;
  std::vector<uint8_t> bytes(section.size);
  fill_section(linker, section, bytes.data());
  write(*section.output, section.offset, text_of(bytes));
}

void PatchBuffer::write_parts(const OutputSection& section) {
  if (section.parts.empty()) return;
  const uint64_t start = section.parts[0].offset;
  std::vector<uint8_t> bytes(section.size - start);
  for (const OutputPart& part : section.parts) part.fill(bytes.data() + (part.offset - start));
  write(section, start, text_of(bytes));
}

uint64_t PatchBuffer::hash() const {
  std::string hashes;
  for (const auto& [offset, block] : blocks_)
    hashes += record_text(std::array{offset + block.first, hash_text(text_of(block.changes()))});
  return hash_text(hashes);
}

std::vector<FileExtent> PatchBuffer::flush(int fd) const {
  std::vector<FileExtent> written;
  for (const auto& [offset, block] : blocks_) {
    if (block.changes().empty()) continue;
    write_at(fd, offset + block.first, block.changes(), path_);
    written.push_back({offset + block.first, offset + block.end});
  }
  return written;
}

}  // namespace omos::linker
