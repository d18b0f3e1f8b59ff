// Groups the sections into segments: by their permissions, by their addresses, or as PHDRS says.
#include <algorithm>

#include "server/link/layout.h"

namespace omos::linker {
namespace {

constexpr uint32_t sframe_segment = 0x6474e554;  // PT_GNU_SFRAME

uint64_t end_of(const OutputSection& section) {
  return section.address + (is_tls_zeros(section) ? 0 : section.size);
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

}  // namespace omos::linker
