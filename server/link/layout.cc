// Orders the output sections, gives them addresses and file offsets, and describes the segments.
#include <algorithm>

#include "server/link/passes.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

// Everything read-only comes first and together, then RELRO, then what stays writable.
enum class Zone {
  interpreter,
  notes,
  dynamic_tables,
  constants,
  unwind_tables,
  init,
  plt,
  code,
  fini,
  tls_data,
  tls_zeros,
  relro,
  data,
  zeros,
  large_zeros,
  large_data,  // beyond the reach of 32-bit displacements
  unloaded,
};

bool is_relro(const Linker& linker, const OutputSection& section) {
  return section.type == SHT_INIT_ARRAY || section.type == SHT_FINI_ARRAY ||
         section.type == SHT_PREINIT_ARRAY || section.name == ".data.rel.ro" ||
         &section == linker.made.dynamic || &section == linker.made.got ||
         (&section == linker.made.got_plt && linker.request.bind_now);
}

Zone zone_of(const Linker& linker, const OutputSection& section) {
  const bool zeros = section.type == SHT_NOBITS;
  if (!section.allocated()) return Zone::unloaded;
  if ((section.flags & SHF_TLS) != 0) return zeros ? Zone::tls_zeros : Zone::tls_data;
  if ((section.flags & target::large_section_flag) != 0)
    return zeros ? Zone::large_zeros : Zone::large_data;
  if ((section.flags & SHF_WRITE) != 0) {
    if (zeros) return Zone::zeros;
    return is_relro(linker, section) ? Zone::relro : Zone::data;
  }
  if ((section.flags & SHF_EXECINSTR) != 0) {
    if (section.name == ".init") return Zone::init;
    if (section.name == ".fini") return Zone::fini;
    return &section == linker.made.plt || &section == linker.made.plt_sec ? Zone::plt : Zone::code;
  }
  if (section.name == ".interp") return Zone::interpreter;
  if (section.type == SHT_NOTE) return Zone::notes;
  if (section.name.starts_with(".eh_frame")) return Zone::unwind_tables;
  return section.members.empty() ? Zone::dynamic_tables : Zone::constants;
}

uint32_t permissions(const OutputSection& section) {
  return PF_R | ((section.flags & (SHF_WRITE | SHF_TLS)) != 0 ? PF_W : 0) |
         ((section.flags & SHF_EXECINSTR) != 0 ? PF_X : 0);
}

uint32_t load_permissions(const Linker& linker, uint32_t needed) {
  return needed == PF_R && !linker.request.separate_code ? PF_R | PF_X : needed;
}

std::optional<uint64_t> given_address(const Linker& linker, const OutputSection& section) {
  const auto found = linker.request.section_addresses.find(section.name);
  if (found == linker.request.section_addresses.end()) return std::nullopt;
  return found->second;
}

// .tbss describes each thread's block, and takes no room in the image.
bool is_tls_zeros(const OutputSection& section) {
  return section.type == SHT_NOBITS && (section.flags & SHF_TLS) != 0;
}

std::span<OutputSection* const> loaded_sections(const Linker& linker) {
  return {linker.outputs.begin(),
          std::find_if(linker.outputs.begin(), linker.outputs.end(),
                       [](const OutputSection* section) { return !section->allocated(); })};
}

void order_sections(Linker& linker) {
  std::stable_sort(linker.outputs.begin(), linker.outputs.end(), [&](const auto* a, const auto* b) {
    return zone_of(linker, *a) < zone_of(linker, *b);
  });
  uint32_t current = load_permissions(linker, PF_R);  // the first segment opens with the headers
  bool after_zeros = false;
  OutputSection* first_tls = nullptr;
  for (OutputSection* section : loaded_sections(linker)) {
    const Zone zone = zone_of(linker, *section);
    section->relro = linker.request.relro && zone >= Zone::tls_data && zone <= Zone::relro;
    if (zone < Zone::tls_data && section->type == SHT_NOBITS) section->type = SHT_PROGBITS;
    const bool zeros = section->type == SHT_NOBITS && !is_tls_zeros(*section);
    const uint32_t needed = load_permissions(linker, permissions(*section));
    section->opens_segment =
        needed != current || (after_zeros && !zeros) || given_address(linker, *section);
    current = needed;
    after_zeros = zeros;
    if ((section->flags & SHF_TLS) == 0) continue;
    if (first_tls == nullptr) first_tls = section;
    first_tls->alignment = std::max(first_tls->alignment, section->alignment);
  }
}

Elf64_Phdr segment_of(uint32_t type, const OutputSection& section) {
  return {type,
          permissions(section),
          section.file_offset,
          section.address,
          section.address,
          section.type == SHT_NOBITS ? 0 : section.size,
          section.size,
          section.alignment};
}

void extend(Elf64_Phdr& segment, const OutputSection& section) {
  segment.p_memsz = section.address + section.size - segment.p_vaddr;
  if (section.type != SHT_NOBITS) segment.p_filesz = segment.p_memsz;
  segment.p_align = std::max(segment.p_align, section.alignment);
}

void add_loads(const Linker& linker, uint64_t headers_size, std::vector<Elf64_Phdr>& segments) {
  const uint64_t base = linker.base_address;
  const uint64_t page = linker.request.max_page_size;
  const size_t first = segments.size();
  segments.push_back(
      {PT_LOAD, load_permissions(linker, PF_R), 0, base, base, headers_size, headers_size, page});
  for (const OutputSection* section : loaded_sections(linker)) {
    if (section->opens_segment)
      segments.push_back({PT_LOAD, load_permissions(linker, permissions(*section)),
                          section->file_offset, section->address, section->address, 0, 0, page});
    if (!is_tls_zeros(*section)) extend(segments.back(), *section);
  }
  while (base % segments[first].p_align != 0) segments[first].p_align /= 2;
  std::ranges::stable_sort(std::span(segments).subspan(first), {}, &Elf64_Phdr::p_vaddr);
}

std::vector<Elf64_Phdr> describe_segments(const Linker& linker, uint64_t headers_size) {
  std::vector<Elf64_Phdr> segments;
  if (const OutputSection* interp = linker.find_output(".interp")) {
    const uint64_t address = linker.base_address + sizeof(Elf64_Ehdr);
    segments.push_back({PT_PHDR, PF_R, sizeof(Elf64_Ehdr), address, address, 0, 0, 8});
    segments.push_back(segment_of(PT_INTERP, *interp));
  }
  add_loads(linker, headers_size, segments);
  if (linker.made.dynamic != nullptr)
    segments.push_back(segment_of(PT_DYNAMIC, *linker.made.dynamic));
  Elf64_Phdr tls{};
  Elf64_Phdr relro{};
  for (const OutputSection* section : loaded_sections(linker)) {
    if (section->type == SHT_NOTE) segments.push_back(segment_of(PT_NOTE, *section));
    if ((section->flags & SHF_TLS) != 0) {
      if (tls.p_type == PT_NULL) tls = segment_of(PT_TLS, *section);
      extend(tls, *section);
    }
    if (section->relro && !is_tls_zeros(*section)) {
      if (relro.p_type == PT_NULL) relro = segment_of(PT_GNU_RELRO, *section);
      extend(relro, *section);
    }
  }
  tls.p_flags = relro.p_flags = PF_R;
  if (tls.p_type != PT_NULL) segments.push_back(tls);
  if (linker.made.properties != nullptr)
    segments.push_back(segment_of(PT_GNU_PROPERTY, *linker.made.properties));
  if (linker.made.eh_frame_hdr != nullptr)
    segments.push_back(segment_of(PT_GNU_EH_FRAME, *linker.made.eh_frame_hdr));
  const bool executable = linker.request.executable_stack.value_or(linker.executable_stack);
  segments.push_back({PT_GNU_STACK, PF_R | PF_W | (executable ? PF_X : 0U), 0, 0, 0, 0,
                      linker.request.stack_size, 16});
  if (relro.p_type != PT_NULL) {  // ld.so protects whole pages only
    relro.p_memsz = align_up(relro.p_vaddr + relro.p_memsz, page_size) - relro.p_vaddr;
    relro.p_align = 1;
    segments.push_back(relro);
  }
  return segments;
}

uint64_t segment_alignment(const Linker& linker, std::span<OutputSection* const> sections) {
  uint64_t alignment = linker.request.max_page_size;
  for (const OutputSection* section : sections) {
    if (section != sections[0] && section->opens_segment) break;
    alignment = std::max(alignment, section->alignment);
  }
  return alignment;
}

void place_loaded_sections(Linker& linker, uint64_t headers_size) {
  const std::span<OutputSection* const> sections = loaded_sections(linker);
  uint64_t data_address = linker.request.data_address.value_or(0);
  uint64_t address = linker.base_address + headers_size;
  uint64_t file_end = headers_size;
  uint64_t bias = linker.base_address;  // address minus file offset, within a segment
  uint64_t origin = linker.base_address;
  bool in_relro = false;
  for (size_t at = 0; at < sections.size(); ++at) {
    OutputSection& section = *sections[at];
    if (in_relro && !section.relro) address = align_up(address, page_size);
    const std::optional<uint64_t> given = given_address(linker, section);
    if (given && (*given % section.alignment != 0 || (in_relro && section.relro)))
      fail(
          "section {} cannot start at {:#x}\n  it must be aligned to {}, and RELRO must stay whole",
          section.name, *given, section.alignment);
    in_relro = section.relro;
    if (section.opens_segment) {
      address = align_up(address, linker.request.max_page_size);
      if (data_address != 0 && (permissions(section) & PF_W) != 0) {
        if (data_address < address)
          fail(
              "the data address {:#x} lies below the end of the code, {:#x}\n  choose a higher one",
              data_address, address);
        address = std::exchange(data_address, 0);
      }
      if (given) address = origin = *given;
      address = align_up(address, section.alignment);
      const uint64_t alignment = segment_alignment(linker, sections.subspan(at));
      bias = address - (file_end + ((address - file_end) & (alignment - 1)));
    }
    section.address = align_up(address, section.alignment);
    section.file_offset = section.address - bias;
    if (!is_tls_zeros(section)) address = section.address + section.size;
    if (section.type != SHT_NOBITS) file_end = section.file_offset + section.size;
    if ((address - origin) >> 56 != 0) fail("the output is too large");
  }
}

void refuse_overlaps(const std::vector<Elf64_Phdr>& segments) {
  uint64_t end = 0;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_LOAD) continue;
    if (align_down(segment.p_vaddr, page_size) < end)
      fail("the segment at {:#x} shares a page with another\n  move the sections further apart",
           segment.p_vaddr);
    end = segment.p_vaddr + segment.p_memsz;
  }
}

}  // namespace

// Memory is mapped and protected by pages, so sections with the same permissions must lie together.
// This orders the sections, gives the loaded ones their addresses and file offsets, and describes
// the segments.
void assign_addresses(Linker& linker) {
  const LinkRequest& request = linker.request;
  linker.base_address =
      request.base_address.value_or(linker.position_independent() ? 0 : target::executable_base);
  if (linker.base_address % page_size != 0)
    fail("the base address {:#x} is not a multiple of {}", linker.base_address, page_size);
  order_sections(linker);
  const size_t most_segments = describe_segments(linker, 0).size();
  if (most_segments >= PN_XNUM) fail("the output would have {} segments", most_segments);
  const uint64_t headers_size = sizeof(Elf64_Ehdr) + most_segments * sizeof(Elf64_Phdr);
  place_loaded_sections(linker, headers_size);
  linker.segments = describe_segments(linker, headers_size);
  std::erase_if(linker.segments, [](const Elf64_Phdr& segment) {
    return (segment.p_type == PT_LOAD || segment.p_type == PT_GNU_RELRO) && segment.p_memsz == 0;
  });
  refuse_overlaps(linker.segments);
  for (Elf64_Phdr& segment : linker.segments) {
    if (segment.p_type == PT_PHDR)
      segment.p_filesz = segment.p_memsz = linker.segments.size() * sizeof(Elf64_Phdr);
    if (segment.p_type != PT_TLS) continue;
    linker.tls_start = segment.p_vaddr;
    linker.thread_pointer = target::thread_pointer(segment);
  }
}

// The sections that are not loaded have no place in the file yet, and no section has its number.
// This numbers and names them all, and puts the unloaded ones and the section table behind the
// segments.
void finish_section_table(Linker& linker) {
  linker.made.section_names = &linker.new_output(".shstrtab", SHT_STRTAB, 0);
  StringTableBuilder names;
  uint32_t index = 0;
  for (OutputSection* section : linker.outputs) {
    section->index = ++index;
    section->name_offset = names.add(section->name);
  }
  linker.made.section_names->append(names.take());
  uint64_t end = sizeof(Elf64_Ehdr) + linker.segments.size() * sizeof(Elf64_Phdr);
  for (const Elf64_Phdr& segment : linker.segments)
    if (segment.p_type == PT_LOAD) end = std::max(end, segment.p_offset + segment.p_filesz);
  for (OutputSection* section : linker.outputs) {
    if (section->allocated() && !linker.relocatable()) continue;
    section->file_offset = align_up(end, std::min(section->alignment, page_size));
    if (section->type != SHT_NOBITS) end = section->file_offset + section->size;
  }
  linker.section_table_offset = align_up(end, 8);
}

}  // namespace omos::linker
