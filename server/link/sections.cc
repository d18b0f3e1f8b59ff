// Gathers input sections into output sections, in the order that GNU ld's default script gives.
#include <algorithm>
#include <array>
#include <charconv>

#include "server/link/contents.h"
#include "server/link/initializer_names.h"
#include "server/link/passes.h"
#include "server/link/section_names.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

uint64_t inherited_flags() {
  return SHF_ALLOC | SHF_WRITE | SHF_EXECINSTR | SHF_TLS | SHF_MERGE | SHF_STRINGS |
         target::large_section_flag;
}

std::string_view output_name(const InputSection& section, const Elf64_Shdr& header) {
  if ((header.sh_flags & SHF_TLS) != 0) return header.sh_type == SHT_NOBITS ? ".tbss" : ".tdata";
  const std::string_view name = section.name();
  if (const uint8_t stem = stem_of(name.data())) return section_stems[stem].output;
  for (const std::string_view stem : {".init_array", ".fini_array"})
    if (has_stem(name.data(), stem)) return stem;
  // Start-up files mark the ends of these lists with words that are not functions.
  if (is_old_style_list(name.data()) && !section.relocations.empty())
    return has_stem(name.data(), ".ctors") ? ".init_array" : ".fini_array";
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

int constructor_priority(const InputSection& section) {
  constexpr int none = 65536;
  const std::string_view name = section.name();
  const std::string_view digits = name.substr(name.rfind('.') + 1);
  uint16_t priority = 0;
  if (std::from_chars(digits.begin(), digits.end(), priority).ec != std::errc()) return none;
  return is_old_style_list(name.data()) ? 65535 - priority : priority;
}

void sort_members(OutputSection* output, int (*priority)(const InputSection&)) {
  if (output == nullptr) return;
  std::vector<std::pair<int, InputSection*>> ranked;
  ranked.reserve(output->members.size());
  for (InputSection* member : output->members) ranked.emplace_back(priority(*member), member);
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });
  for (size_t at = 0; at < ranked.size(); ++at) output->members[at] = ranked[at].second;
}

void add_member(Linker& linker, InputSection& section, std::string_view name, uint32_t type,
                uint64_t flags) {
  OutputSection* output = linker.find_output(name);
  if (output == nullptr) output = &linker.new_output(name, output_type(name, type), 0);
  if (output->type == SHT_NOBITS) output->type = type;
  output->flags |= flags & inherited_flags();
  output->members.push_back(&section);
  section.output = output;
}

void gather(Linker& linker, InputSection& section) {
  if (section.is_eh_frame) {
    // Its records are placed one by one. A symbol in it, as in crtbeginT.o, means the start.
    if (linker.made.eh_frame == nullptr)
      linker.made.eh_frame = &linker.new_output(".eh_frame", SHT_PROGBITS, SHF_ALLOC, 8);
    section.output = linker.made.eh_frame;
    return;
  }
  const Elf64_Shdr header = section.header();
  std::string_view name = output_name(section, header);
  if (name == ".init_array" || name == ".fini_array") {
    if (is_old_style_list(section.name().data())) reverse_words(linker, section);
    if (const auto group = section.file->input->initializer_group)
      name = linker.keep(initializer_section(name == ".init_array", *group));
  }
  add_member(linker, section, name, header.sh_type, header.sh_flags);
}

void gather_common(Linker& linker, const Symbol& symbol) {
  constexpr uint64_t data = SHF_ALLOC | SHF_WRITE;
  InputSection& section = *symbol.section;
  if (symbol.type == STT_TLS) {
    add_member(linker, section, ".tbss", SHT_NOBITS, data | SHF_TLS);
  } else if (section.large) {
    add_member(linker, section, ".lbss", SHT_NOBITS, data | target::large_section_flag);
  } else {
    add_member(linker, section, ".bss", SHT_NOBITS, data);
  }
}

void sign_output(Linker& linker) {
  constexpr std::string_view signature = "Linker: OMOS";
  InputSection& section = linker.new_section(signature.size() + 1, 1);
  section.data = bytes_of(signature).data();
  add_member(linker, section, ".comment", SHT_PROGBITS, 0);
}

}  // namespace

// The inputs have thousands of sections, such as .text.NAME, and the output needs a few. This
// assigns each live one to its output section, and sorts those whose order matters, such as
// constructors by priority.
void gather_sections(Linker& linker) {
  std::array<OutputSection*, section_stems.size()> by_stem{};
  for (const auto& file : linker.objects) {
    for (InputSection& section : file->sections) {
      if (!section.alive) continue;
      OutputSection*& output = by_stem[section.stem];
      if (section.stem == 0 || output == nullptr || output->type == SHT_NOBITS) {
        gather(linker, section);
        output = section.output;
      } else {
        output->flags |= section.flags & inherited_flags();
        output->members.push_back(&section);
        section.output = output;
      }
    }
  }
  if (!linker.commons.empty())
    linker.symbols.for_each([&](const Symbol& symbol) {
      if (symbol.common && symbol.section->alive && symbol.section->output == nullptr)
        gather_common(linker, symbol);
    });
  sign_output(linker);
  sort_members(linker.find_output(".text"), [](const InputSection& s) -> int { return s.stem; });
  sort_members(linker.find_output(".init_array"), constructor_priority);
  sort_members(linker.find_output(".fini_array"), constructor_priority);
  for (size_t group = 0; group < linker.request.initializer_groups.size(); ++group)
    for (const bool constructors : {true, false})
      sort_members(linker.find_output(initializer_section(constructors, group)),
                   constructor_priority);
}

void gather_copy(Linker& linker, InputSection& copy, bool constant) {
  add_member(linker, copy, constant ? ".data.rel.ro" : ".bss", constant ? SHT_PROGBITS : SHT_NOBITS, SHF_ALLOC | SHF_WRITE);
}

// Now that no section gains members, each member gets its offset in its output section.
void assign_offsets(Linker& linker) {
  linker.workers.for_each(linker.outputs, [](OutputSection* output) {
    for (InputSection* section : output->members) output->append(*section);
  });
}

}  // namespace omos::linker
