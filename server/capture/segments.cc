// Copies segments that no relocation changes.
#include "server/capture/segments.h"

#include <algorithm>

namespace omos {

void copy_segment(const LoadedModule& module, const Elf64_Phdr& segment, Image& image) {
  const Bytes file = module.file->elf->bytes();
  const uint64_t start = align_down(segment.p_offset, page_size);
  uint64_t end = segment.p_offset + segment.p_filesz;
  if (segment.p_memsz == segment.p_filesz) end = std::min(align_up(end, page_size), file.size());
  if (segment.p_filesz == 0) return;
  const Bytes source = slice(file, start, end - start);
  const Address address = module.base + pages_of(segment).start.value;
  std::memcpy(image.bytes(address, source.size()).data(), source.data(), source.size());
}

}  // namespace omos
