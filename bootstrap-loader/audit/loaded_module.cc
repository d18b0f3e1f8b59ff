// Reads program headers, symbols and relocations from memory.
#include "bootstrap-loader/audit/loaded_module.h"

#include <sys/mman.h>

namespace omos::bare {
namespace {

uint64_t page_below(uint64_t address) { return address & ~(page_size - 1); }
uint64_t page_above(uint64_t address) { return page_below(address + page_size - 1); }

}  // namespace

uint64_t DynamicTables::value(int64_t tag) const {
  for (const Elf64_Dyn* entry = entries_; entry && entry->d_tag != DT_NULL; ++entry)
    if (entry->d_tag == tag) return entry->d_un.d_val;
  return 0;
}

const char* DynamicTables::find_symbol(Text name) const {
  // The table starts with the counts of buckets, of symbols that it leaves out, and of filter
  // words.
  const auto* const words = table<uint32_t>(DT_GNU_HASH);
  if (!words) return nullptr;
  uint32_t hash = 5381;
  for (const char letter : name) hash = hash * 33 + letter;
  const uint32_t* const buckets = words + 4 + size_t{2} * words[2];
  const uint32_t* const chains = buckets + words[0] - words[1];
  for (uint32_t index = buckets[hash % words[0]]; index != 0; ++index) {
    const Elf64_Sym& symbol = table<Elf64_Sym>(DT_SYMTAB)[index];
    if (symbol.st_shndx != SHN_UNDEF && name == table<char>(DT_STRTAB) + symbol.st_name)
      return reinterpret_cast<const char*>(bias_ + symbol.st_value);
    if ((chains[index] & 1) != 0) break;
  }
  return nullptr;
}

bool DynamicTables::needs_only(Text libraries) const {
  for (const Elf64_Dyn* entry = entries_; entry && entry->d_tag != DT_NULL; ++entry)
    if (entry->d_tag == DT_NEEDED &&
        !is_listed(table<char>(DT_STRTAB) + entry->d_un.d_val, libraries))
      return false;
  return true;
}

bool DynamicTables::imports_any(Text functions) const {
  const auto* const symbols = table<Elf64_Sym>(DT_SYMTAB);
  const char* const names = table<char>(DT_STRTAB);
  // Most names are ruled out by their first two letters, without a search of the list.
  const auto bit_of = [](const char* name) { return uint64_t{1} << (name[0] * 7 + name[1]) % 64U; };
  uint64_t filter = 0;
  for (Text rest = functions; !rest.empty();) filter |= bit_of(take_piece(rest, ' ').data());

  const auto search = [&](int64_t tag, int64_t size_tag, size_t first) {
    const auto* const relocations = table<Elf64_Rela>(tag);
    for (size_t index = first, end = value(size_tag) / sizeof(Elf64_Rela); index < end; ++index) {
      const uint64_t info = relocations[index].r_info;
      if (!fills_slot_with_function(ELF64_R_TYPE(info))) continue;
      const Elf64_Sym& symbol = symbols[ELF64_R_SYM(info)];
      const char* const name = names + symbol.st_name;
      if (symbol.st_shndx == SHN_UNDEF && (filter & bit_of(name)) != 0 &&
          is_listed(name, functions))
        return true;
    }
    return false;
  };
  return search(DT_JMPREL, DT_PLTRELSZ, 0) || search(DT_RELA, DT_RELASZ, value(DT_RELACOUNT));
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
