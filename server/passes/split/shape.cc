// Finds the cuts, and says to which part an address belongs.
#include "server/passes/split/shape.h"

#include <algorithm>

#include "server/arch/relocations.h"

namespace omos {
namespace {

constexpr uint64_t cache_line_size = 64;
// The old place of the data, and the gaps between segments, become zeros in the joined code.
constexpr uint64_t largest_data = 2 << 20;
constexpr uint64_t largest_gaps = 3 << 20;

bool is_got(const Section& section) { return section.name == ".got" || section.name == ".got.plt"; }

bool is_linker_table(const Section& section) {
  return is_got(section) || section.name == ".dynamic" || section.name == ".relro_padding" ||
         section.name.starts_with(".eh_frame") || section.name.starts_with(".gcc_except_table");
}

bool any_holds(const std::vector<Range>& ranges, uint64_t address) {
  return std::ranges::any_of(ranges, [&](Range range) { return range.contains({address}); });
}

// Returns the first writable segment.
Elf64_Phdr check_segments(const ElfModule& elf) {
  const Elf64_Phdr* writable = nullptr;
  uint64_t read_only_size = 0;
  uint64_t read_only_end = 0;  // in memory and in the file
  for (const Elf64_Phdr& segment : elf.segments()) {
    if (segment.p_type != PT_LOAD) continue;
    if (writable != nullptr && (segment.p_flags & PF_W) == 0)
      fail("a read-only segment follows its data");
    if (writable == nullptr && (segment.p_flags & PF_W) != 0) writable = &segment;
    if (writable != nullptr) continue;
    read_only_size += segment.p_memsz;
    read_only_end = std::max(segment.p_vaddr, segment.p_offset) + segment.p_memsz;
  }
  if (writable == nullptr) fail("it has no writable data");
  const Elf64_Phdr& first = *elf.segment(PT_LOAD);
  if (first.p_vaddr != 0 || first.p_offset != 0 || &first == writable)
    fail("it does not start with read-only headers at address 0");
  if (align_down(writable->p_vaddr, page_size) < read_only_end)
    fail("its data starts on a page of its code");
  if (writable->p_vaddr > read_only_size + largest_gaps)
    fail("it has over {} MiB of gaps between its segments", largest_gaps >> 20);
  return *writable;
}

}  // namespace

Shape::Shape(const ElfModule& elf) : elf_(elf) {
  if (elf.dynamic_value(DT_TEXTREL) || (elf.dynamic_value(DT_FLAGS).value_or(0) & DF_TEXTREL) != 0)
    fail("it has text relocations");
  find_parts();
  classify_sections();
  for (const auto& table : {elf.relocations(), elf.plt_relocations()})
    for (const Elf64_Rela& relocation : table)
      if (const auto kind = arch::relocation_kind(relocation);
          kind == arch::RelocationKind::tls_module || kind == arch::RelocationKind::tls_descriptor)
        table_targets_.push_back(relocation.r_offset);
  std::ranges::sort(table_targets_);
}

void Shape::find_parts() {
  const Elf64_Phdr writable = check_segments(elf_);
  // Debuggers find a library's base from its dynamic section, whose place the code has to keep.
  const Elf64_Phdr* relro = elf_.segment(PT_GNU_RELRO);
  const Elf64_Phdr* dynamic = elf_.segment(PT_DYNAMIC);
  if (relro == nullptr || dynamic == nullptr || dynamic->p_vaddr - relro->p_vaddr >= relro->p_memsz)
    fail("it has no RELRO that holds its dynamic section");
  const uint64_t boundary = relro->p_vaddr + relro->p_memsz;
  if (relro->p_vaddr > writable.p_vaddr || boundary % page_size != 0)
    fail("its RELRO does not fill whole pages at the start of its data");
  for (const Elf64_Phdr& segment : elf_.segments()) {
    const uint64_t end = segment.p_vaddr + segment.p_memsz;
    if (segment.p_type != PT_LOAD || end <= boundary) continue;
    if (cut_.data.size() != 0) fail("it has several segments of data");
    if (segment.p_vaddr < boundary && segment.p_vaddr + segment.p_filesz < boundary)
      fail("its RELRO ends in zero-filled memory");
    cut_.data = {{std::max(segment.p_vaddr, boundary)}, {end}};
  }
  if (cut_.data.size() == 0) fail("it has no writable data");
  if (cut_.data.size() > largest_data) fail("it has over {} MiB of data", largest_data >> 20);
  cut_.relro = {{writable.p_vaddr}, {dynamic->p_vaddr + dynamic->p_memsz}};
  if (dynamic->p_vaddr < writable.p_vaddr || cut_.relro.end > cut_.data.start)
    fail("it has no RELRO that holds its dynamic section");
}

void Shape::classify_sections() {
  cut_.relro_alignment = sizeof(uint64_t);
  cut_.data_alignment = cache_line_size;
  for (const Section& section : elf_.sections()) {
    const Elf64_Shdr& header = section.header;
    const Range range = range_of(section);
    if ((header.sh_flags & SHF_ALLOC) == 0) continue;
    if (header.sh_addralign > page_size || (header.sh_addralign & (header.sh_addralign - 1)) != 0)
      fail("its section {} is aligned to {} bytes", section.name, header.sh_addralign);
    const Part part = part_of(header.sh_addr);
    if (part == Part::data)
      cut_.data_alignment = std::max(cut_.data_alignment, header.sh_addralign);
    else if (part == Part::relro)
      cut_.relro_alignment = std::max(cut_.relro_alignment, header.sh_addralign);
    if (range.size() == 0 || (header.sh_type == SHT_NOBITS && (header.sh_flags & SHF_TLS) != 0))
      continue;
    sections_.push_back(section);
    // GNU ld puts the three reserved slots of .got.plt into RELRO, and each slot stands alone.
    if (range.start < cut_.data.start && cut_.data.start < range.end && !is_got(section))
      fail("its section {} lies across the end of RELRO", section.name);
    if (part == Part::relro && section.name != ".relro_padding")
      cut_.relro.end = std::clamp(range.end, cut_.relro.end, cut_.data.start);
    if ((header.sh_flags & SHF_EXECINSTR) != 0) instructions_.push_back(range);
    if (is_got(section)) got_ = {got_.size() == 0 ? range.start : got_.start, range.end};
    if (section.name == ".dynamic" || section.name == ".eh_frame")
      table_targets_.push_back(header.sh_addr);
    if (is_linker_table(section)) continue;
    objects_.push_back(range);
    if ((header.sh_flags & SHF_WRITE) == 0)
      constants_end_ = std::max(constants_end_, range.end.value);
  }
  if (sections_.empty()) fail("it has no section headers");
}

Part Shape::part_of_symbol(const Elf64_Sym& symbol) const {
  if (symbol.st_shndx == SHN_UNDEF || symbol.st_shndx == SHN_ABS ||
      ELF64_ST_TYPE(symbol.st_info) == STT_TLS)
    return Part::code;
  // The end of one part's last section can be the start of the next part.
  const Address value{symbol.st_value};
  if ((value == cut_.relro.start || value == cut_.data.start) &&
      symbol.st_shndx < elf_.sections().size())
    if (const Section& section = elf_.sections()[symbol.st_shndx];
        section.header.sh_addr < value.value && !is_linker_table(section))
      return part_of(section.header.sh_addr);
  return part_of(value.value);
}

bool Shape::is_in_object(uint64_t address) const { return any_holds(objects_, address); }

bool Shape::is_in_instructions(uint64_t address) const { return any_holds(instructions_, address); }

Part Shape::part_of_pointer(uint64_t pointer, uint64_t origin) const {
  if (pointer <= constants_end_) return Part::code;
  const bool is_near_relro_object = std::ranges::any_of(objects_, [&](Range range) {
    return range.start < cut_.data.start && range.start.value <= pointer &&
           pointer <= range.end.value;
  });
  const bool is_in_data = part_of(pointer) == Part::data;
  if (is_near_relro_object != is_in_data) return is_in_data ? Part::data : Part::relro;
  if (!is_in_data && std::ranges::binary_search(table_targets_, pointer)) return part_of(pointer);
  fail("the address {:#x}, taken at {:#x}, could belong to either part", pointer, origin);
}

}  // namespace omos
