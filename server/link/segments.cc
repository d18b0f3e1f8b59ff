// Gives the segments, and the sections in them, their places in the file.
#include <algorithm>

#include "server/link/layout.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

class SegmentPlacer {
 public:
  SegmentPlacer(Linker& linker, uint64_t headers_size)
      : linker_(linker), headers_size_(headers_size), file_end_(headers_size) {}

  // The file offset of each section is its address less one number for the whole segment.
  Elf64_Phdr place_load(const SegmentPlan& plan) {
    const bool paged = linker_.request.paging == Paging::pages || !follows_addresses(linker_);
    Elf64_Phdr segment{.p_type = PT_LOAD, .p_align = paged ? linker_.request.max_page_size : 1};
    for (const OutputSection* section : plan.sections)
      segment.p_align = std::max(segment.p_align, section->alignment);
    const uint64_t first =
        plan.sections.empty() ? linker_.base_address + headers_size_ : plan.sections[0]->address;
    if (plan.has_file_header || plan.has_program_headers) {
      place_headers(plan, first, segment);
    } else {
      segment.p_vaddr = first;
      segment.p_offset = file_end_ + ((first - file_end_) & (segment.p_align - 1));
    }
    for (OutputSection* section : plan.sections) {
      if (section->address < segment.p_vaddr + segment.p_memsz && section->size != 0 &&
          !is_tls_zeros(*section))
        fail(
            "section {} lies below the one before it in its segment\n  give it a segment of its "
            "own",
            section->name);
      if (section->type != SHT_NOBITS && section->size != 0 &&
          section->load_address - section->address != plan.sections[0]->load_address - first)
        fail(
            "section {} is not loaded where its segment would put it\n  give it a segment of its "
            "own",
            section->name);
      section->file_offset = segment.p_offset + (section->address - segment.p_vaddr);
      section->in_segment = true;
      if (!is_tls_zeros(*section)) extend(segment, *section);
    }
    if (segment.p_memsz >> 56 != 0 || segment.p_filesz >> 47 != 0) fail("the output is too large");
    if (segment.p_filesz != 0) file_end_ = std::max(file_end_, segment.p_offset + segment.p_filesz);
    return finished(plan, segment);
  }

  Elf64_Phdr describe(const SegmentPlan& plan, size_t segment_count) const {
    Elf64_Phdr segment{.p_type = plan.type, .p_align = 1};
    if (plan.type == PT_PHDR) {
      if (!headers_)
        fail("PT_PHDR needs a PT_LOAD segment that holds the headers\n  give the first one PHDRS");
      const uint64_t size = segment_count * sizeof(Elf64_Phdr);
      return {PT_PHDR,
              plan.flags.value_or(PF_R),
              sizeof(Elf64_Ehdr),
              headers_->first + sizeof(Elf64_Ehdr),
              headers_->second + sizeof(Elf64_Ehdr),
              size,
              size,
              8};
    }
    if (plan.type == PT_GNU_STACK) {
      const bool executable = linker_.request.executable_stack.value_or(linker_.executable_stack);
      return {PT_GNU_STACK,
              plan.flags.value_or(PF_R | PF_W | (executable ? PF_X : 0U)),
              0,
              0,
              0,
              0,
              linker_.request.stack_size,
              16};
    }
    if (!plan.sections.empty()) {
      segment.p_vaddr = plan.sections[0]->address;
      segment.p_offset = file_offset_of(*plan.sections[0]);
    }
    for (const OutputSection* section : plan.sections) extend(segment, *section);
    if (plan.type == PT_GNU_RELRO && !linker_.script.segments) {  // ld.so protects whole pages only
      if (segment.p_memsz != 0)
        segment.p_memsz = align_up(segment.p_vaddr + segment.p_memsz, page_size) - segment.p_vaddr;
      segment.p_align = 1;
    }
    return finished(plan, segment);
  }

 private:
  void place_headers(const SegmentPlan& plan, uint64_t first, Elf64_Phdr& segment) {
    if (first < headers_size_)
      fail(
          "there is no room for the headers below {:#x}\n  add SIZEOF_HEADERS to the first address",
          first);
    if (linker_.script.replaces_default())
      linker_.base_address = align_down(first - headers_size_, linker_.request.max_page_size);
    const uint64_t base = linker_.base_address;
    segment.p_offset = plan.has_file_header ? 0 : sizeof(Elf64_Ehdr);
    segment.p_vaddr = base + segment.p_offset;
    segment.p_filesz = segment.p_memsz = headers_size_ - segment.p_offset;
    while (base % segment.p_align != 0) segment.p_align /= 2;
    headers_ = {base, finished(plan, segment).p_paddr - segment.p_offset};
  }

  static void extend(Elf64_Phdr& segment, const OutputSection& section) {
    segment.p_memsz = std::max(segment.p_memsz, section.address + section.size - segment.p_vaddr);
    if (section.type != SHT_NOBITS) segment.p_filesz = segment.p_memsz;
    if (segment.p_type != PT_LOAD) segment.p_align = std::max(segment.p_align, section.alignment);
  }

  static Elf64_Phdr finished(const SegmentPlan& plan, Elf64_Phdr segment) {
    uint64_t flags = 0;
    for (const OutputSection* section : plan.sections) flags |= section->flags;
    segment.p_flags = plan.flags.value_or(permissions(flags));
    const uint64_t distance =
        plan.sections.empty() ? 0 : plan.sections[0]->load_address - plan.sections[0]->address;
    segment.p_paddr = plan.load_address.value_or(segment.p_vaddr + distance);
    return segment;
  }

  Linker& linker_;
  uint64_t headers_size_;
  uint64_t file_end_;
  std::optional<std::pair<uint64_t, uint64_t>> headers_;  // their address, and their load address
};

void refuse_shared_pages(const std::vector<Elf64_Phdr>& segments) {
  uint64_t end = 0;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_LOAD) continue;
    if (align_down(segment.p_vaddr, page_size) < end)
      fail("the segment at {:#x} shares a page with another\n  move the sections further apart",
           segment.p_vaddr);
    end = segment.p_vaddr + segment.p_memsz;
  }
}

// Thread-local offsets count from the block's start, whether a script gives it a segment or not.
void find_tls(Linker& linker) {
  std::optional<Elf64_Phdr> tls;
  bool ended = false;
  for (const OutputSection* section : loaded_sections(linker)) {
    if ((section->flags & SHF_TLS) == 0) {
      ended |= tls && section->size != 0;
      continue;
    }
    if (ended)
      fail("thread-local section {} lies apart from the others\n  put them next to each other",
           section->name);
    if (!tls) tls = {.p_vaddr = section->address, .p_align = section->alignment};
    tls->p_memsz = section->address + section->size - tls->p_vaddr;
  }
  if (!tls) return;
  linker.tls_start = tls->p_vaddr;
  linker.thread_pointer = target::thread_pointer(*tls);
}

}  // namespace

void place_segments(Linker& linker, std::vector<SegmentPlan> plans, uint64_t headers_size) {
  const bool as_written = linker.script.segments.has_value();
  SegmentPlacer placer(linker, headers_size);
  std::vector<Elf64_Phdr>& segments = linker.segments;
  segments.resize(plans.size());
  if (linker.script.replaces_default()) linker.base_address = linker.outputs[0]->address;
  for (size_t at = 0; at < plans.size(); ++at)
    if (plans[at].type == PT_LOAD) segments[at] = placer.place_load(plans[at]);
  const auto is_empty = [&](size_t at) {
    return !as_written &&
           (plans[at].type == PT_LOAD
                ? segments[at].p_memsz == 0
                : plans[at].type == PT_GNU_RELRO && placer.describe(plans[at], 0).p_memsz == 0);
  };
  for (size_t at = plans.size(); at-- > 0;) {
    if (!is_empty(at)) continue;
    plans.erase(plans.begin() + at);
    segments.erase(segments.begin() + at);
  }
  for (size_t at = 0; at < plans.size(); ++at)
    if (plans[at].type != PT_LOAD) segments[at] = placer.describe(plans[at], plans.size());
  find_tls(linker);
  const auto is_load = [](const Elf64_Phdr& segment) { return segment.p_type == PT_LOAD; };
  if (linker.request.warn_of_writable_code &&
      std::ranges::any_of(segments, [&](const Elf64_Phdr& segment) {
        return is_load(segment) && segment.p_flags == (PF_R | PF_W | PF_X);
      }))
    linker.complain(Severity::warning,
                    "a segment is both writable and executable\n  start its data on a new page");
  for (const OutputSection* section : loaded_sections(linker))
    if (!section->in_segment && section->size != 0)
      linker.complain(Severity::warning,
                      fmt::format("section {} is in no PT_LOAD segment", section->name));
  if (as_written) return;
  const auto first = std::ranges::find_if(segments, is_load);
  std::ranges::stable_sort(first, std::find_if_not(first, segments.end(), is_load), {},
                           &Elf64_Phdr::p_vaddr);
  if (!follows_addresses(linker)) refuse_shared_pages(segments);
}

}  // namespace omos::linker
