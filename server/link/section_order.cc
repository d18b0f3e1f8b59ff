// Orders the output sections: by their kinds, by a script, or by both.
#include <algorithm>

#include "server/link/layout.h"
#include "server/link/script/matching.h"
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
  constants_after_code,  // where the code's address was given, or must come first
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
         section.name == ".dynamic" || section.name == ".got" ||
         (section.name == ".got.plt" && linker.request.bind_now);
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
    return section.name.starts_with(".plt") ? Zone::plt : Zone::code;
  }
  if (section.name == ".interp") return Zone::interpreter;
  if (section.type == SHT_NOTE) return Zone::notes;
  const bool unwinds = section.name.starts_with(".eh_frame") || section.name == ".sframe";
  if (!unwinds && section.members.empty()) return Zone::dynamic_tables;
  if (linker.request.paging != Paging::pages || linker.request.section_addresses.contains(".text"))
    return Zone::constants_after_code;
  return unwinds ? Zone::unwind_tables : Zone::constants;
}

bool is_in_relro(Zone zone) { return zone >= Zone::tls_data && zone <= Zone::relro; }

// A section of the default layout is a place to INSERT even if this output lacks it.
std::optional<Zone> zone_named(std::string_view name) {
  constexpr auto known = std::to_array<std::pair<std::string_view, Zone>>({
      {".interp", Zone::interpreter},
      {".note.gnu.build-id", Zone::notes},
      {".hash", Zone::dynamic_tables},
      {".gnu.hash", Zone::dynamic_tables},
      {".dynsym", Zone::dynamic_tables},
      {".dynstr", Zone::dynamic_tables},
      {".rela.dyn", Zone::dynamic_tables},
      {".rela.plt", Zone::dynamic_tables},
      {".rodata", Zone::constants},
      {".rodata1", Zone::constants},
      {".gcc_except_table", Zone::constants},
      {".eh_frame", Zone::unwind_tables},
      {".eh_frame_hdr", Zone::unwind_tables},
      {".init", Zone::init},
      {".plt", Zone::plt},
      {".text", Zone::code},
      {".fini", Zone::fini},
      {".tdata", Zone::tls_data},
      {".tbss", Zone::tls_zeros},
      {".preinit_array", Zone::relro},
      {".init_array", Zone::relro},
      {".fini_array", Zone::relro},
      {".ctors", Zone::relro},
      {".dtors", Zone::relro},
      {".jcr", Zone::relro},
      {".data.rel.ro", Zone::relro},
      {".dynamic", Zone::relro},
      {".got", Zone::relro},
      {".got.plt", Zone::data},
      {".data", Zone::data},
      {".data1", Zone::data},
      {".bss", Zone::zeros},
      {".lbss", Zone::large_zeros},
      {".ldata", Zone::large_data},
      {".comment", Zone::unloaded},
      {".debug_info", Zone::unloaded},
  });
  const auto* found = std::ranges::find(known, name, &std::pair<std::string_view, Zone>::first);
  return found != known.end() ? std::optional(found->second) : std::nullopt;
}

std::vector<LayoutStep> steps_of(Linker& linker, const std::vector<Statement>& statements) {
  std::vector<LayoutStep> steps;
  for (const Statement& statement : statements) {
    if (const auto* assignment = std::get_if<Assignment>(&statement)) {
      steps.emplace_back(assignment);
    } else if (const OutputRule& rule = *std::get<const OutputRule*>(statement);
               !rule.discards() && applies(linker, rule)) {
      steps.emplace_back(&output_for(linker, rule));
    }
  }
  return steps;
}

void insert(Linker& linker, const Insertion& insertion, std::vector<LayoutStep>& steps) {
  auto place = std::ranges::find_if(steps, [&](const LayoutStep& step) {
    return section_in(step) != nullptr && section_in(step)->name == insertion.anchor;
  });
  std::optional<Zone> zone = zone_named(insertion.anchor);
  bool relro = zone && is_in_relro(*zone);
  if (place != steps.end()) {
    relro = section_in(*place)->relro;
    if (insertion.after) ++place;
  } else if (zone) {
    place = std::ranges::find_if(steps, [&](const LayoutStep& step) {
      const OutputSection* section = section_in(step);
      return section != nullptr && section->rule == nullptr && zone_of(linker, *section) > *zone;
    });
  } else {
    insertion.place.complain(
        fmt::format("there is no output section {} to insert at", insertion.anchor));
  }
  const std::vector<LayoutStep> inserted = steps_of(linker, insertion.statements);
  // RELRO is one range, so what comes to lie within it is protected too. GNU ld's ends with .got.
  const bool ends_relro = insertion.after && insertion.anchor == ".got" &&
                          std::none_of(place, steps.end(), [](const LayoutStep& step) {
                            return section_in(step) != nullptr && section_in(step)->relro;
                          });
  for (const LayoutStep& step : inserted)
    if (OutputSection* section = section_in(step))
      section->relro =
          relro && !ends_relro && linker.request.relro && (section->flags & SHF_WRITE) != 0;
  steps.insert(place, inserted.begin(), inserted.end());
}

std::vector<LayoutStep> default_order(Linker& linker) {
  // A script among the inputs only adds to the default sections that it names.
  const auto has_default_place = [&](const OutputSection* section) {
    return section->rule == nullptr || (!section->rule->is_inserted && zone_named(section->name));
  };
  std::vector<std::pair<Zone, OutputSection*>> zoned;
  for (OutputSection* section : linker.outputs)
    if (has_default_place(section)) zoned.emplace_back(zone_of(linker, *section), section);
  // .got comes last in RELRO, as in GNU ld's layout, by which scripts are written.
  std::ranges::stable_sort(zoned, {}, [](const auto& entry) {
    return std::pair(entry.first,
                     entry.first == Zone::relro && entry.second->name.starts_with(".got"));
  });
  std::vector<LayoutStep> steps;
  for (const auto& [zone, section] : zoned) {
    section->relro = linker.request.relro && is_in_relro(zone) && !follows_addresses(linker);
    steps.emplace_back(section);
  }
  for (const Insertion& insertion : linker.script.insertions) insert(linker, insertion, steps);
  for (const LayoutStep& step : steps_of(linker, linker.script.statements))
    if (const OutputSection* section = section_in(step);
        section == nullptr || section->discarded || !has_default_place(section))
      steps.push_back(step);
  return steps;
}

void choose_segment_starts(Linker& linker) {
  uint32_t current = load_permissions(linker, 0);  // the first segment opens with the headers
  bool after_zeros = false;
  for (OutputSection* section : linker.outputs) {
    if (!section->allocated()) break;
    if ((section->flags & (SHF_WRITE | SHF_TLS)) == 0 && section->type == SHT_NOBITS &&
        section->rule == nullptr)
      section->type = SHT_PROGBITS;
    const bool zeros = section->type == SHT_NOBITS && !is_tls_zeros(*section);
    const uint32_t needed = load_permissions(linker, section->flags);
    section->opens_segment = needed != current || (after_zeros && !zeros) ||
                             linker.request.section_addresses.contains(section->name);
    current = needed;
    after_zeros = zeros;
  }
}

// All of a thread's block is aligned as its most demanding part.
void align_tls(const Linker& linker) {
  OutputSection* first = nullptr;
  for (OutputSection* section : linker.outputs) {
    if ((section->flags & SHF_TLS) == 0) continue;
    if (first == nullptr) first = section;
    first->alignment = std::max(first->alignment, section->alignment);
  }
}

}  // namespace

std::vector<LayoutStep> order_sections(Linker& linker) {
  host_made_sections(linker);
  std::vector<LayoutStep> steps;
  if (linker.relocatable()) {
    for (const Insertion& insertion : linker.script.insertions)
      std::ranges::copy(steps_of(linker, insertion.statements), std::back_inserter(steps));
    std::ranges::copy(steps_of(linker, linker.script.statements), std::back_inserter(steps));
  } else {
    steps = linker.script.replaces_default()
                ? with_orphans(linker, steps_of(linker, linker.script.statements))
                : default_order(linker);
    linker.outputs.clear();
    for (const LayoutStep& step : steps)
      if (OutputSection* section = section_in(step); section != nullptr && !section->discarded)
        linker.outputs.push_back(section);
    std::stable_partition(linker.outputs.begin(), linker.outputs.end(),
                          std::mem_fn(&OutputSection::allocated));
    if (!follows_addresses(linker)) choose_segment_starts(linker);
    align_tls(linker);
    for (OutputSection* section : linker.outputs)
      if (linker.request.paging == Paging::writable && (section->flags & SHF_EXECINSTR) != 0)
        section->flags |= SHF_WRITE;
  }
  std::vector<LayoutStep> all;
  all.reserve(linker.requested_assignments.size() + steps.size());
  for (const Assignment& assignment : linker.requested_assignments) all.emplace_back(&assignment);
  all.insert(all.end(), steps.begin(), steps.end());
  return all;
}

}  // namespace omos::linker
