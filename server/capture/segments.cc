// Copies segments that no relocation changes.
#include "server/capture/segments.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

namespace omos {
namespace {

constexpr uint64_t least_mapped_size = 64 << 10;

// A private mapping costs nothing for the pages that no pass reads or writes. If the path leads to
// another file by now, the build is discarded for that.
void map_pages(const ElfModule& elf, uint64_t offset, std::span<uint8_t> pages) {
  const Fd fd = open_file(elf.path(), O_RDONLY | O_NONBLOCK);
  if (::mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, fd.get(),
             static_cast<off_t>(offset)) == MAP_FAILED)
    fail_errno("cannot map {}", elf.path());
}

}  // namespace

void copy_segment(const LoadedModule& module, const Elf64_Phdr& segment, Image& image) {
  const Bytes file = module.file->elf->bytes();
  const uint64_t start = align_down(segment.p_offset, page_size);
  uint64_t end = segment.p_offset + segment.p_filesz;
  if (segment.p_memsz == segment.p_filesz) end = std::min(align_up(end, page_size), file.size());
  if (segment.p_filesz == 0) return;
  const Bytes source = slice(file, start, end - start);
  const Address address = module.base + pages_of(segment).start.value;
  const std::span<uint8_t> target = image.bytes(address, source.size());
  const uint64_t mapped =
      source.size() < least_mapped_size ? 0 : align_down(source.size(), page_size);
  if (mapped != 0) map_pages(*module.file->elf, start, target.first(mapped));
  std::ranges::copy(source.subspan(mapped), target.subspan(mapped).begin());
}

}  // namespace omos
