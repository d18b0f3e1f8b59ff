// The steps by which sections get their addresses, and segments their extents.
#pragma once

#include <algorithm>
#include <variant>

#include "server/link/script/evaluator.h"

namespace omos::linker {

// What the location counter meets, in order.
using LayoutStep = std::variant<const Assignment*, OutputSection*>;
inline OutputSection* section_in(const LayoutStep& step) {
  return std::holds_alternative<OutputSection*>(step) ? std::get<OutputSection*>(step) : nullptr;
}

// Also puts `linker.outputs` into that order, the loaded ones first.
std::vector<LayoutStep> order_sections(Linker& linker);  // section_order.cc
// Puts what the linker made into the sections that a script describes, or discards it.
void host_made_sections(Linker& linker);  // script/hosting.cc

// Adds the sections that a whole script does not mention to its steps.
std::vector<LayoutStep> with_orphans(Linker& linker,
                                     std::vector<LayoutStep> steps);  // script/orphans.cc

// Whether addresses decide the segments. By default it is the other way round.
inline bool follows_addresses(const Linker& linker) {
  return linker.script.replaces_default() || linker.request.paging == Paging::writable;
}

// .tbss describes each thread's block, and takes no room in the image.
inline bool is_tls_zeros(const OutputSection& section) {
  return section.type == SHT_NOBITS && (section.flags & SHF_TLS) != 0;
}

// A guest's follows from its host's.
inline uint64_t file_offset_of(const OutputSection& section) {
  if (section.host == nullptr) return section.file_offset;
  return section.host->file_offset + (section.address - section.host->address);
}

inline uint32_t permissions(uint64_t flags) {
  return PF_R | ((flags & (SHF_WRITE | SHF_TLS)) != 0 ? PF_W : 0) |
         ((flags & SHF_EXECINSTR) != 0 ? PF_X : 0);
}

inline std::vector<OutputSection*> loaded_sections(const Linker& linker) {
  return {linker.outputs.begin(),
          std::ranges::find_if_not(linker.outputs, &OutputSection::allocated)};
}

struct SegmentPlan {
  uint32_t type;
  std::vector<OutputSection*> sections;
  bool has_file_header = false;
  bool has_program_headers = false;
  std::optional<uint32_t> flags;  // by default those of its sections
  std::optional<uint64_t> load_address;
};

// Both in segment_plans.cc.
uint32_t load_permissions(const Linker& linker, uint64_t section_flags);
std::vector<SegmentPlan> plan_segments(Linker& linker, ScriptEvaluator& evaluator);

// In segments.cc. Gives the loaded sections their file offsets, and fills in `linker.segments`.
void place_segments(Linker& linker, std::vector<SegmentPlan> plans, uint64_t headers_size);

}  // namespace omos::linker
