// Reads program headers from memory, and writes to segments.
#include "bootstrap-loader/audit/loaded_module.h"

#include <sys/mman.h>

namespace omos::bare {

// Written as a debugger would, so that no page is ever both writable and executable.
bool write_branch(uint8_t opcode, const char* site, const void* target) {
  const auto distance =
      static_cast<int64_t>(address_of(target) - address_of(site) - sizeof(CallInstruction));
  const CallInstruction branch = {opcode, static_cast<int32_t>(distance)};
  return site && branch.distance == distance &&
         sys(SYS_pwrite64, File("/proc/self/mem", O_WRONLY).number(), &branch, sizeof branch,
             site) == sizeof branch;
}

LoadedModule LoadedModule::executable(const Process& process) {
  const uint64_t headers = process.auxiliary_value(AT_PHDR);
  LoadedModule module(
      0, {reinterpret_cast<const Elf64_Phdr*>(headers), process.auxiliary_value(AT_PHNUM)});
  if (const Elf64_Phdr* own = module.find_segment(PT_PHDR)) module.bias_ = headers - own->p_vaddr;
  return module;
}

LoadedModule LoadedModule::at(const Elf64_Ehdr& header) {
  const uint64_t base = address_of(&header);
  return {base, {reinterpret_cast<const Elf64_Phdr*>(base + header.e_phoff), header.e_phnum}};
}

const Elf64_Phdr* LoadedModule::find_segment(uint32_t type) const {
  const Elf64_Phdr* found = nullptr;
  for (const Elf64_Phdr& segment : segments_)
    if (segment.p_type == type) found = &segment;
  return found;
}

AddressRange LoadedModule::pages() const {
  AddressRange range = {~uint64_t{0}, 0};
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type != PT_LOAD) continue;
    const uint64_t start = bias_ + segment.p_vaddr;
    if (start < range.start) range.start = page_below(start);
    if (start + segment.p_memsz > range.end) range.end = page_above(start + segment.p_memsz);
  }
  return range;
}

DynamicTables LoadedModule::tables() const {
  const Elf64_Phdr* dynamic = find_segment(PT_DYNAMIC);
  return {bias_, dynamic ? reinterpret_cast<const Elf64_Dyn*>(address_in(*dynamic)) : nullptr};
}

// Something else may have been mapped into a gap between two segments.
void LoadedModule::unmap() const {
  AddressRange runs[8];
  size_t count = 0;
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type != PT_LOAD) continue;
    const uint64_t start = page_below(bias_ + segment.p_vaddr);
    const bool follows = count > 0 && start <= runs[count - 1].end;
    if (!follows && count == std::size(runs)) break;
    if (!follows) runs[count++].start = start;
    runs[count - 1].end = page_above(bias_ + segment.p_vaddr + segment.p_memsz);
  }
  for (const AddressRange& run : std::span(runs, count))
    sys(SYS_munmap, run.start, run.end - run.start);
}

// The first bytes hold the program headers, and the build id.
bool LoadedModule::is_mapped_from(const File& file) const {
  char head[1024];
  return file.read(head, sizeof head, 0) == sizeof head &&
         std::memcmp(head, reinterpret_cast<const char*>(pages().start), sizeof head) == 0;
}

// Reading the file again takes only calls that ld.so makes too, which no seccomp filter can forbid,
// and works under emulators. Discarding the pages serves where the file is unreadable or replaced.
void LoadedModule::reset(const Elf64_Phdr& part, const char* path) const {
  char* const start = address_in(part);
  const uint64_t first_page = page_below(address_of(start));
  const uint64_t size = page_above(address_of(start) + part.p_memsz) - first_page;
  const File file(path);
  if (!is_mapped_from(file) ||
      file.read(start, part.p_filesz, part.p_offset) != static_cast<long>(part.p_filesz))
    sys(SYS_madvise, first_page, size, MADV_DONTNEED);
  for (const Elf64_Phdr& segment : segments_) {
    // ld.so allocates from the rest of its last page, too.
    const uint64_t zeros = bias_ + segment.p_vaddr + segment.p_filesz;
    if (segment.p_type == PT_LOAD && segment.p_memsz > segment.p_filesz &&
        zeros - first_page < size)
      std::memset(reinterpret_cast<char*>(zeros), 0, first_page + size - zeros);
  }
}

}  // namespace omos::bare
