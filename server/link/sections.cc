// Gathers input sections into output sections, as a script says or as GNU ld's default one would.
#include <algorithm>
#include <array>

#include "server/link/initializer_names.h"
#include "server/link/passes.h"
#include "server/link/script/matching.h"
#include "server/link/section_names.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

uint64_t inherited_flags() {
  return SHF_ALLOC | SHF_WRITE | SHF_EXECINSTR | SHF_TLS | SHF_MERGE | SHF_STRINGS |
         target::large_section_flag;
}

std::string_view output_name(const Linker& linker, const InputSection& section) {
  if (section.has(SHF_TLS)) return section.data == nullptr ? ".tbss" : ".tdata";
  const std::string_view name = section.name();
  // What a whole script does not mention keeps its name.
  if (const uint8_t stem = stem_of(section.c_name());
      stem != 0 && !linker.script.replaces_default())
    return section_stems[stem].output;
  for (const std::string_view stem : {".init_array", ".fini_array"})
    if (has_stem(section.c_name(), stem)) return stem;
  // Start-up files mark the ends of these lists with words that are not functions.
  if (is_old_style_list(section.c_name()) && !section.relocations.empty())
    return has_stem(section.c_name(), ".ctors") ? ".init_array" : ".fini_array";
  return name == ".eh_frame" ? ".eh_frame.other" : name;
}

uint32_t output_type(std::string_view name, uint32_t type) {
  if (name == ".init_array") return SHT_INIT_ARRAY;
  if (name == ".fini_array") return SHT_FINI_ARRAY;
  return name == ".preinit_array" ? SHT_PREINIT_ARRAY : type;
}

// .ctors runs backwards, and .init_array forwards.
void reverse_words(Linker& linker, InputSection& section) {
  std::string reversed;
  for (size_t at = section.relocations.size(); at-- > 0;) {
    Elf64_Rela entry = section.relocations[at];
    entry.r_offset = section.size - sizeof(uint64_t) - entry.r_offset;
    reversed += record_text(entry);
  }
  section.relocations = RecordArray<Elf64_Rela>(bytes_of(linker.keep(std::move(reversed))));
}

OutputSection& output_named(Linker& linker, std::string_view name) {
  if (const OutputRule* rule = rule_named(linker, name)) return output_for(linker, *rule);
  OutputSection* known = linker.find_output(name);
  return known != nullptr ? *known : linker.new_output(name, SHT_NOBITS, 0);
}

void add_member(Linker& linker, OutputSection& output, InputSection& section, uint32_t type) {
  if (output.members.empty()) {
    output.type = output_type(output.name, type);
    linker.output_named.emplace(output.name, &output);
  } else if (output.type != type && type != SHT_NOBITS) {
    output.type = output_type(output.name, output.type == SHT_NOBITS ? type : SHT_PROGBITS);
  }
  output.flags |= section.flags & inherited_flags();
  output.members.push_back(&section);
  section.output = &output;
}

void gather(Linker& linker, InputSection& section) {
  if (section.is_sframe) return;  // make_sframe reads it
  if (section.is_eh_frame) {
    // Its records are placed one by one. A symbol in it, as in crtbeginT.o, means the start.
    if (linker.made.eh_frame == nullptr)
      linker.made.eh_frame = &linker.new_output(".eh_frame", SHT_PROGBITS, SHF_ALLOC, 8);
    section.output = linker.made.eh_frame;
    return;
  }
  const InputRule* rule = linker.rule_of(section);
  std::string_view name = rule != nullptr ? rule->output->name : output_name(linker, section);
  if (name == ".init_array" || name == ".fini_array") {
    if (is_old_style_list(section.c_name())) reverse_words(linker, section);
    if (const auto group = section.file->input->initializer_group)
      name = linker.keep(initializer_section(name == ".init_array", *group));
  }
  add_member(linker,
             rule != nullptr ? output_for(linker, *rule->output) : output_named(linker, name),
             section, section.header().sh_type);
}

// Scripts know a section that the linker made by `alias`. One that they discard is left out, unless
// it holds variables.
void gather_made(Linker& linker, InputSection& section, std::string_view alias,
                 std::string_view name, uint32_t type, uint64_t flags,
                 const ObjectFile* owner = nullptr) {
  section.flags = flags;
  const InputRule* rule = rule_for(linker, alias, flags, owner);
  if (rule != nullptr && rule->output->discards()) {
    if (!section.allocated()) return;
    rule = nullptr;
  }
  if (rule != nullptr) section.rule = rule->number;
  OutputSection& output =
      rule != nullptr ? output_for(linker, *rule->output) : output_named(linker, name);
  add_member(linker, output, section, type);
}

void gather_commons(Linker& linker) {
  constexpr uint64_t data = SHF_ALLOC | SHF_WRITE;
  std::vector<const Symbol*> commons;
  linker.symbols.for_each([&](const Symbol& symbol) {
    if (symbol.common && symbol.section->alive) commons.push_back(&symbol);
  });
  std::ranges::stable_sort(commons, {}, [&](const Symbol* symbol) {
    return linker.request.common_order * symbol->section->alignment_log;
  });
  for (const Symbol* symbol : commons) {
    InputSection& section = *symbol->section;
    if (section.output != nullptr) continue;
    const auto* owner = static_cast<const ObjectFile*>(symbol->file);
    if (symbol->type == STT_TLS) {
      gather_made(linker, section, ".tcommon", ".tbss", SHT_NOBITS, data | SHF_TLS, owner);
    } else if (section.large) {
      gather_made(linker, section, "LARGE_COMMON", ".lbss", SHT_NOBITS,
                  data | target::large_section_flag, owner);
    } else {
      gather_made(linker, section, "COMMON", ".bss", SHT_NOBITS, data, owner);
    }
  }
}

void sign_output(Linker& linker) {
  constexpr std::string_view signature = "Linker: OMOS";
  InputSection& section = linker.new_section(signature.size() + 1, 1);
  section.data = bytes_of(signature).data();
  gather_made(linker, section, ".comment", ".comment", SHT_PROGBITS, 0);
}

}  // namespace

// The inputs have thousands of sections, such as .text.NAME, and the output needs a few. This
// assigns each live one to its output section.
void gather_sections(Linker& linker) {
  // Most sections go where the last one of their stem went, and need not be looked at further.
  std::array<OutputSection*, section_stems.size()> by_stem{};
  std::array<std::vector<InputSection*>, section_stems.size()> waiting;
  const bool scripted = !linker.script.outputs.empty() || linker.script.replaces_default();
  for (const auto& file : linker.objects) {
    for (InputSection& section : file->sections) {
      if (!section.alive) continue;
      if (section.stem == 0 || section.rule != no_index || linker.script.replaces_default()) {
        gather(linker, section);
        continue;
      }
      OutputSection*& output = by_stem[section.stem];
      if (output == nullptr) output = &output_named(linker, section_stems[section.stem].output);
      if (section.data != nullptr) output->type = SHT_PROGBITS;
      output->flags |= section.flags & inherited_flags();
      section.output = output;
      waiting[section.stem].push_back(&section);
    }
  }
  for (size_t stem = 1; stem < by_stem.size(); ++stem) {
    if (by_stem[stem] == nullptr) continue;
    std::vector<InputSection*>& members = by_stem[stem]->members;
    members.insert(members.end(), waiting[stem].begin(), waiting[stem].end());
    if (scripted) linker.output_named.emplace(by_stem[stem]->name, by_stem[stem]);
  }
  if (!linker.commons.empty()) gather_commons(linker);
  sign_output(linker);
}

void gather_copy(Linker& linker, InputSection& copy, bool constant) {
  gather_made(linker, copy, constant ? ".data.rel.ro" : ".dynbss",
              constant ? ".data.rel.ro" : ".bss", constant ? SHT_PROGBITS : SHT_NOBITS,
              SHF_ALLOC | SHF_WRITE);
  std::vector<InputSection*>& members = copy.output->members;
  std::rotate(std::upper_bound(
                  members.begin(), members.end() - 1, &copy,
                  [](const InputSection* a, const InputSection* b) { return a->rule < b->rule; }),
              members.end() - 1, members.end());
}

// Now that no section gains members, each member gets its offset in its output section.
void assign_offsets(Linker& linker) {
  linker.workers.for_each(linker.outputs, [](OutputSection* output) {
    const std::vector<InputSection*>& members = output->members;
    for (size_t at = 0; at < members.size(); ++at) {
      if (at + 16 < members.size()) __builtin_prefetch(members[at + 16], 1);
      output->append(*members[at]);
    }
  });
}

}  // namespace omos::linker
