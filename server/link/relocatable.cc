// Lays out a relocatable output: sections are joined by name, and relocations are passed on.
#include <algorithm>
#include <map>
#include <tuple>

#include "server/link/passes.h"
#include "server/link/script/matching.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

struct OutputGroup {
  OutputSection* header;
  ObjectFile* file;
  const SectionGroup* source;
  std::vector<const OutputSection*> members;
};

class SectionJoiner {
 public:
  explicit SectionJoiner(Linker& linker) : linker_(linker) {}

  void run() {
    for (const OutputRule& rule : linker_.script.outputs)  // in the script's order
      if (!rule.discards() && applies(linker_, rule)) output_for(linker_, rule);
    for (const auto& file : linker_.objects) gather(*file);
    const bool executable = linker_.request.executable_stack.value_or(linker_.executable_stack);
    linker_.new_output(".note.GNU-stack", SHT_PROGBITS, executable ? SHF_EXECINSTR : 0);
    target::make_property_note(linker_);
    make_identifying_notes(linker_);
    sort_members(linker_);
    assign_offsets(linker_);
    assign_addresses(linker_);
    for (OutputSection* output : linker_.outputs) {
      if (output->members.empty()) continue;
      if (const InputSection& first = *output->members[0]; first.link_order)
        output->link = first.file->section_at[first.header().sh_link]->output;
    }
    keep_relocations(linker_);
    make_symbol_table(linker_);
    for (const OutputGroup& group : groups_) finish(group);
  }

 private:
  OutputSection& new_output(const InputSection& section, uint64_t flags) {
    const Elf64_Shdr header = section.header();
    return linker_.new_output(section.name(), header.sh_type, flags, 1, header.sh_entsize);
  }

  static uint64_t plain_flags(const InputSection& section) {
    return section.header().sh_flags & ~uint64_t{SHF_GROUP | SHF_COMPRESSED};
  }

  static void add(OutputSection& output, InputSection& section) {
    // Padding would read as the end of the unwind table.
    if (section.is_eh_frame) section.alignment_log = 2;
    output.members.push_back(&section);
    section.output = &output;
  }

  // A signature that no section defines, as GCC's for constructors, is a local symbol in the
  // group's own header.
  void keep_signature(const OutputGroup& group) {
    Symbol scratch;
    if (!group.file->symbol(group.source->signature, scratch).dead() || scratch.file == nullptr)
      return;
    scratch.discarded = false;
    scratch.section = &linker_.new_section(0, 1);
    scratch.section->output = group.header;
    group.file->symbols[scratch.index] = &linker_.local_symbols.emplace_back(scratch);
  }

  // Members of a group stay apart, so that a later link can still choose among the copies.
  void gather(ObjectFile& file) {
    for (const SectionGroup& source : file.groups) {
      if (!source.kept || source.words.empty()) continue;
      OutputGroup group{nullptr, &file, &source};
      for (size_t number = 0; number < source.size(); ++number) {
        InputSection* section = file.section_at[source.member(number)];
        if (section == nullptr || !section->alive || section->output != nullptr) continue;
        if (group.header == nullptr)
          group.header = &linker_.new_output(".group", SHT_GROUP, 0, 4, 4);
        add(new_output(*section, plain_flags(*section) | SHF_GROUP), *section);
        group.members.push_back(section->output);
      }
      if (group.header == nullptr) continue;
      keep_signature(group);
      groups_.push_back(std::move(group));
    }
    for (InputSection& section : file.sections) {
      if (!section.alive || section.output != nullptr) continue;
      const Elf64_Shdr header = section.header();
      const uint32_t type = section.is_eh_frame ? SHT_PROGBITS : header.sh_type;
      const InputRule* chosen = linker_.rule_of(section);
      const OutputRule* rule =
          chosen != nullptr ? chosen->output : rule_named(linker_, section.name());
      if (rule != nullptr && !section.link_order && !section.is_sframe) {
        OutputSection& described = output_for(linker_, *rule);
        if (type != SHT_NOBITS)
          described.type =
              described.type == SHT_NOBITS || described.type == type ? type : SHT_PROGBITS;
        described.flags |= plain_flags(section) & ~uint64_t{SHF_MERGE | SHF_STRINGS};
        add(described, section);
        continue;
      }
      OutputSection*& output =
          named_[{section.name(), type, plain_flags(section), header.sh_entsize}];
      if (output == nullptr || section.link_order || section.is_sframe)
        output = &new_output(section, plain_flags(section));
      add(*output, section);
    }
  }

  void finish(const OutputGroup& group) {
    Symbol scratch;
    group.header->link = linker_.find_output(".symtab");
    group.header->info =
        symbol_table_index(linker_, group.file->symbol(group.source->signature, scratch));
    std::vector<const OutputSection*> members = group.members;
    for (const OutputSection* member : group.members)
      if (member->kept_relocations != nullptr) members.push_back(member->kept_relocations);
    group.header->append((members.size() + 1) * 4,
                         [members, flags = group.source->words[0]](uint8_t* out) {
                           store_unaligned(out, flags);
                           for (size_t at = 0; at < members.size(); ++at)
                             store_unaligned(out + (at + 1) * 4, members[at]->index);
                         });
  }

  Linker& linker_;
  std::map<std::tuple<std::string_view, uint32_t, uint64_t, uint64_t>, OutputSection*> named_;
  std::vector<OutputGroup> groups_;
};

}  // namespace

// The output of -r is the input of another link, so it gets no addresses and no GOT or PLT.
// Sections of one name are joined, and symbols, groups and relocations are passed on.
void lay_out_relocatable(Linker& linker) {
  if (linker.request.gc_sections && linker.roots.empty() && !linker.request.keep_visible)
    fail("--gc-sections with -r would remove everything\n  name what to keep, with -e or -u");
  match_script_rules(linker);
  define_script_symbols(linker);
  classify_script_symbols(linker);
  check_required_symbols(linker);
  linker.stop_on_errors();
  collect_garbage(linker);
  report_on_inputs(linker);
  SectionJoiner(linker).run();
  prepare_parts(linker);
  compress_debug_sections(linker);
}

}  // namespace omos::linker
