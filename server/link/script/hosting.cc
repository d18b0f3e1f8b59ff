// Completes the output sections that a script describes, with the tables that the linker made.
#include <algorithm>

#include "server/link/layout.h"
#include "server/link/script/matching.h"

namespace omos::linker {
namespace {

// Code and data would refer to nothing without these.
bool is_indispensable(const Linker& linker, const OutputSection& section) {
  const SyntheticSections& made = linker.made;
  return section.size != 0 &&
         std::ranges::count(std::array{made.got, made.got_plt, made.plt, made.plt_sec,
                                       made.rela_dyn, made.rela_plt, made.relr},
                            &section) != 0;
}

void discard(Linker& linker, OutputSection& section, const InputRule& rule) {
  if (is_indispensable(linker, section))
    rule.place.complain(fmt::format("{} is needed, and cannot be discarded", section.name));
  section.discarded = true;
  linker.output_named.erase(section.name);
  SyntheticSections& made = linker.made;
  for (OutputSection** known :
       {&made.build_id, &made.properties, &made.eh_frame_hdr, &made.sframe, &made.dynamic})
    if (*known == &section) *known = nullptr;
}

void take_in(Linker& linker, OutputSection& host, OutputSection& guest, uint32_t rule) {
  if (host.members.empty()) {
    host.type = guest.type;
    host.entry_size = guest.entry_size;
    host.link = guest.link;
    host.info = guest.info;
  } else if (host.type != guest.type) {
    host.type = SHT_PROGBITS;
    host.entry_size = host.info = 0;
    host.link = nullptr;
  }
  host.flags |= guest.flags & ~uint64_t{SHF_INFO_LINK};
  guest.host = &host;
  InputSection& place = linker.place_for(guest, host);
  place.rule = rule;
  host.members.insert(std::ranges::upper_bound(host.members, rule, {}, &InputSection::rule),
                      &place);
}

void complete(OutputSection& output) {
  const OutputRule& rule = *output.rule;
  const bool had_members = !output.members.empty();
  bool has_data = false;
  bool moves_dot = false;
  bool has_fill = rule.fill.has_value();
  for (const auto& item : rule.body) {
    const auto* assignment = std::get_if<Assignment>(&item);
    moves_dot |= assignment != nullptr && assignment->symbol == ".";
    has_data |= std::holds_alternative<Datum>(item);
    has_fill |= std::holds_alternative<Fill>(item);
  }
  if (!had_members) output.flags = has_data ? SHF_ALLOC : SHF_ALLOC | SHF_WRITE;
  if (output.type == SHT_NOBITS && (has_data || (has_fill && !had_members)))
    output.type = SHT_PROGBITS;
  output.discarded = !had_members && !has_data && !moves_dot;
  if (rule.type == OutputRule::Type::no_load) output.type = SHT_NOBITS;
  if (rule.type == OutputRule::Type::unallocated) output.flags &= ~uint64_t{SHF_ALLOC};
  if (rule.type == OutputRule::Type::read_only) output.flags &= ~uint64_t{SHF_WRITE};
}

}  // namespace

void host_made_sections(Linker& linker) {
  if (linker.script.outputs.empty()) return;
  for (OutputSection* section : std::vector(linker.outputs)) {
    if (!section->allocated() || !section->members.empty() || linker.relocatable()) continue;
    const InputRule* rule = rule_for(linker, section->name, section->flags);
    if (rule != nullptr && rule->output->discards()) {
      discard(linker, *section, *rule);
    } else if (rule != nullptr) {
      take_in(linker, output_for(linker, *rule->output), *section, rule->number);
    } else if (const OutputRule* namesake = rule_named(linker, section->name)) {
      take_in(linker, output_for(linker, *namesake), *section, no_index);
    }
  }
  for (const OutputRule& rule : linker.script.outputs)
    if (!rule.discards() && applies(linker, rule)) complete(output_for(linker, rule));
  std::erase_if(linker.outputs, [](const OutputSection* section) {
    return section->discarded || section->host != nullptr;
  });
  if (linker.outputs.empty()) fail("the script leaves nothing in the output");
}

}  // namespace omos::linker
