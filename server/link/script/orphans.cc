// Places the orphans, which are the sections that a script does not mention.
#include <array>

#include "server/link/layout.h"

namespace omos::linker {
namespace {

// An orphan follows the last one of its kind.
enum class OrphanKind { note, code, constant, tls_data, tls_zeros, data, zeros, unloaded };

OrphanKind kind_of(const OutputSection& section) {
  const bool zeros = section.type == SHT_NOBITS;
  if (!section.allocated()) return OrphanKind::unloaded;
  if ((section.flags & SHF_TLS) != 0) return zeros ? OrphanKind::tls_zeros : OrphanKind::tls_data;
  if (zeros) return OrphanKind::zeros;
  if ((section.flags & SHF_WRITE) != 0) return OrphanKind::data;
  if ((section.flags & SHF_EXECINSTR) != 0) return OrphanKind::code;
  return section.type == SHT_NOTE || section.name == ".interp" ? OrphanKind::note
                                                               : OrphanKind::constant;
}

// The index of the step before which orphans of this kind go.
size_t place_for_orphans(const std::vector<LayoutStep>& steps, OrphanKind kind) {
  constexpr std::array<std::string_view, 8> usual{".interp", ".text", ".rodata", ".tdata",
                                                  ".tbss",   ".data", ".bss",    ".comment"};
  if (kind == OrphanKind::unloaded) return steps.size();
  std::optional<size_t> anchor;
  std::pair<int, int> best{0, 0};
  for (size_t at = 0; at < steps.size(); ++at) {
    const OutputSection* section = section_in(steps[at]);
    if (section == nullptr) continue;
    const bool is_usual = section->name == usual[static_cast<size_t>(kind)];
    if (!is_usual && (section->members.empty() || !section->allocated())) continue;
    const OrphanKind other = is_usual ? kind : kind_of(*section);
    // Failing that, the nearest kind that comes before it; for a note, among the constants.
    const OrphanKind wanted =
        kind == OrphanKind::note && other != kind ? OrphanKind::constant : kind;
    const std::pair<int, int> fit{is_usual ? 3 : other == kind ? 2 : 1, static_cast<int>(other)};
    if (other > wanted || fit < best) continue;
    best = fit;
    anchor = at;
  }
  // Symbols after the anchor still mark its end, but a move of the counter is for the next section.
  std::optional<size_t> move;
  for (size_t at = anchor ? *anchor + 1 : 0; at < steps.size(); ++at) {
    if (const OutputSection* next = section_in(steps[at]))
      return anchor && next->allocated() ? move.value_or(at) : at;
    if (!move && std::get<const Assignment*>(steps[at])->symbol == ".") move = at;
  }
  return steps.size();
}

}  // namespace

std::vector<LayoutStep> with_orphans(Linker& linker, std::vector<LayoutStep> steps) {
  std::map<OrphanKind, std::vector<OutputSection*>> orphans;
  for (OutputSection* section : linker.outputs) {
    if (section->rule != nullptr) continue;
    orphans[kind_of(*section)].push_back(section);
    if (section->allocated() || (!section->members.empty() && section->name != ".comment"))
      linker.complain(linker.request.orphans,
                      fmt::format("the script does not place section {}", section->name));
  }
  for (const auto& [kind, sections] : orphans)
    steps.insert(steps.begin() + place_for_orphans(steps, kind), sections.begin(), sections.end());
  return steps;
}

}  // namespace omos::linker
