// Groups the sections into segments, and gives them their places in the file.
#include <algorithm>

#include "server/link/layout.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

constexpr uint32_t sframe_segment = 0x6474e554;  // PT_GNU_SFRAME

uint32_t permissions(uint64_t flags) {
  return PF_R | ((flags & (SHF_WRITE | SHF_TLS)) != 0 ? PF_W : 0) |
         ((flags & SHF_EXECINSTR) != 0 ? PF_X : 0);
}

uint64_t end_of(const OutputSection& section) {
  return section.address + (is_tls_zeros(section) ? 0 : section.size);
}

std::vector<OutputSection*> loaded_sections(const Linker& linker) {
  return {linker.outputs.begin(),
          std::ranges::find_if_not(linker.outputs, &OutputSection::allocated)};
}

// Whether `next` lies too far from `last` for one stretch of the file to hold both.
bool lies_apart(const Linker& linker, const OutputSection& last, const OutputSection& next) {
  const uint64_t page = linker.request.max_page_size;
  return next.load_address - next.address != last.load_address - last.address ||
         (next.address < end_of(last) && !is_tls_zeros(last)) ||
         align_up(end_of(last), page) + page <=
             align_down(next.address, std::max(page, next.alignment)) -
                 (next.alignment > page ? next.alignment - page : 0);
}

std::vector<SegmentPlan> default_loads(const Linker& linker) {
  std::vector<SegmentPlan> loads{{PT_LOAD, {}, true, true, load_permissions(linker, 0)}};
  const OutputSection* last = nullptr;
  for (OutputSection* section : loaded_sections(linker)) {
    if (section->opens_segment ||
        (last != nullptr && !linker.script.outputs.empty() && lies_apart(linker, *last, *section)))
      loads.push_back({.type = PT_LOAD, .flags = load_permissions(linker, section->flags)});
    loads.back().sections.push_back(section);
    last = section;
  }
  return loads;
}

// As GNU ld does: sections that share a page share a segment, whatever their permissions.
bool needs_new_load(const Linker& linker, const SegmentPlan& load, const OutputSection& next) {
  const OutputSection& last = *load.sections.back();
  const uint64_t page = linker.request.max_page_size;
  if (lies_apart(linker, last, next)) return true;
  if (align_down(end_of(last) - 1, page) == align_down(next.address, page)) return false;
  if (last.type == SHT_NOBITS && !is_tls_zeros(last) && next.type != SHT_NOBITS) return true;
  if (linker.request.paging != Paging::pages) return false;
  const uint32_t needed = permissions(next.flags);
  return (needed & ~*load.flags & PF_W) != 0 ||
         (linker.request.separate_code && ((needed ^ *load.flags) & PF_X) != 0);
}

std::vector<SegmentPlan> loads_by_address(const Linker& linker, uint64_t headers_size) {
  std::vector<OutputSection*> sections = loaded_sections(linker);
  std::erase_if(sections, [](const OutputSection* section) { return section->size == 0; });
  std::ranges::stable_sort(sections, {}, &OutputSection::load_address);
  std::vector<SegmentPlan> loads;
  for (OutputSection* section : sections) {
    if (loads.empty() || needs_new_load(linker, loads.back(), *section))
      loads.push_back({.type = PT_LOAD, .flags = 0});
    loads.back().sections.push_back(section);
    *loads.back().flags |= permissions(section->flags);
  }
  if (loads.empty()) return loads;
  // The headers are loaded if they fit the first page, or if ld.so or the script wants them.
  const uint64_t first = std::min(sections[0]->address, sections[0]->load_address);
  const bool wanted = linker.uses_header_size || linker.find_output(".interp") != nullptr;
  const bool has_room = first % linker.request.max_page_size >= headers_size;
  if (linker.request.paging != Paging::pages &&
      (linker.script.replaces_default() || first - linker.base_address >= page_size))
    return loads;
  loads[0].has_file_header = loads[0].has_program_headers =
      has_room || (wanted && first >= headers_size);
  return loads;
}

// A section without segments of its own is in those of the one before it.
std::vector<SegmentPlan> scripted_segments(const Linker& linker, ScriptEvaluator& evaluator) {
  const std::vector<SegmentRule>& rules = *linker.script.segments;
  std::vector<SegmentPlan> plans;
  for (const SegmentRule& rule : rules) {
    SegmentPlan& plan = plans.emplace_back(
        SegmentPlan{rule.type, {}, rule.has_file_header, rule.has_program_headers});
    if (rule.flags) plan.flags = evaluator.number(*rule.flags);
    if (rule.load_address) plan.load_address = evaluator.number(*rule.load_address);
  }
  const auto names_segments = [](const OutputRule& rule) { return !rule.segments.empty(); };
  const auto first = std::ranges::find_if(linker.script.outputs, names_segments);
  const OutputRule* naming = first != linker.script.outputs.end() ? &*first : nullptr;
  for (OutputSection* section : loaded_sections(linker)) {
    if (section->rule != nullptr)
      naming = section->rule->names_segments != nullptr ? section->rule->names_segments : naming;
    if (naming == nullptr)
      fail("no section is assigned to a segment of PHDRS\n  add `:NAME` after the first section");
    for (const std::string& name : naming->segments) {
      const auto rule = std::ranges::find(rules, name, &SegmentRule::name);
      if (rule == rules.end() && name != "NONE")
        evaluator.complain(naming->place, fmt::format("PHDRS has no segment {}", name));
      if (rule != rules.end() && (section->rule != nullptr || rule->type == PT_LOAD))
        plans[rule - rules.begin()].sections.push_back(section);
    }
  }
  return plans;
}

void add_marking_segments(const Linker& linker, std::vector<SegmentPlan>& plans) {
  const auto mark = [&](uint32_t type, OutputSection* section) {
    if (section != nullptr) plans.push_back({type, {section}});
  };
  mark(PT_DYNAMIC, linker.made.dynamic);
  SegmentPlan tls{.type = PT_TLS, .flags = PF_R};
  SegmentPlan relro{.type = PT_GNU_RELRO, .flags = PF_R};
  for (OutputSection* section : loaded_sections(linker)) {
    if (section->type == SHT_NOTE) mark(PT_NOTE, section);
    if ((section->flags & SHF_TLS) != 0) tls.sections.push_back(section);
    if (section->relro && !is_tls_zeros(*section)) relro.sections.push_back(section);
  }
  if (!tls.sections.empty()) plans.push_back(std::move(tls));
  mark(PT_GNU_PROPERTY, linker.made.properties);
  mark(PT_GNU_EH_FRAME, linker.made.eh_frame_hdr);
  mark(sframe_segment, linker.made.sframe);
  plans.push_back({PT_GNU_STACK});
  if (!relro.sections.empty()) plans.push_back(std::move(relro));
}

uint64_t file_offset_of(const OutputSection& section) {
  if (section.host == nullptr) return section.file_offset;
  return section.host->file_offset + (section.address - section.host->address);
}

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

uint32_t load_permissions(const Linker& linker, uint64_t section_flags) {
  const uint32_t needed = permissions(section_flags);
  const bool separate = linker.request.separate_code && linker.request.paging == Paging::pages;
  return needed == PF_R && !separate ? PF_R | PF_X : needed;
}

std::vector<SegmentPlan> plan_segments(Linker& linker, ScriptEvaluator& evaluator) {
  if (linker.script.segments) return scripted_segments(linker, evaluator);
  const std::vector<SegmentPlan> loads = follows_addresses(linker)
                                             ? loads_by_address(linker, evaluator.headers_size)
                                             : default_loads(linker);
  std::vector<SegmentPlan> plans;
  if (OutputSection* interp = linker.find_output(".interp");
      interp != nullptr && interp->allocated()) {
    if (!loads.empty() && loads[0].has_program_headers) plans.push_back({PT_PHDR});
    plans.push_back({PT_INTERP, {interp}});
  }
  plans.insert(plans.end(), loads.begin(), loads.end());
  add_marking_segments(linker, plans);
  return plans;
}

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
