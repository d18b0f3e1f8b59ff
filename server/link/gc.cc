// Removes the sections that nothing reaches.
#include <unordered_set>

#include "server/link/passes.h"

namespace omos::linker {
namespace {

InputSection* linked_section(const InputSection& section) {
  return section.file->section_at[section.header().sh_link];
}

bool is_root(const InputSection& section, const std::unordered_set<std::string_view>& bounded) {
  const Elf64_Shdr header = section.header();
  if ((header.sh_flags & SHF_GNU_RETAIN) != 0 || header.sh_type == SHT_NOTE ||
      header.sh_type == SHT_INIT_ARRAY || header.sh_type == SHT_FINI_ARRAY ||
      header.sh_type == SHT_PREINIT_ARRAY)
    return true;
  if (section.link_order) return false;
  const std::string_view name = section.name();
  if (!name.starts_with('.')) return bounded.contains(name);
  return name == ".init" || name == ".fini" || name.starts_with(".ctors") ||
         name.starts_with(".dtors") || name.starts_with(".init_array") ||
         name.starts_with(".fini_array") || name == ".preinit_array" || name == ".interp";
}

class SectionMarker {
 public:
  void mark(InputSection* section) {
    if (section == nullptr || section->alive) return;
    section->alive = true;
    pending_.push_back(section);
  }

  void follow(InputSection& dependent, const InputSection* leader) {
    dependents_.emplace(leader, &dependent);
  }

  void run() {
    while (!pending_.empty()) {
      const InputSection& section = *pending_.back();
      pending_.pop_back();
      mark_targets(section, 0, section.relocations.size());
      // Live code keeps its exception table and personality routine.
      for (uint32_t at = section.first_frame; at != no_index; at = section.file->frames[at].next) {
        const InputFrame& fde = section.file->frames[at];
        const InputFrame& cie = section.file->frames[fde.cie];
        mark_targets(*fde.section, fde.first_relocation + 1, fde.end_relocation);
        mark_targets(*cie.section, cie.first_relocation, cie.end_relocation);
      }
      if (dependents_.empty()) continue;
      const auto [first, last] = dependents_.equal_range(&section);
      for (auto entry = first; entry != last; ++entry) mark(entry->second);
    }
  }

 private:
  void mark_targets(const InputSection& section, size_t first, size_t end) {
    Symbol scratch;
    for (size_t at = first; at < end; ++at)
      mark(section.file->symbol(ELF64_R_SYM(section.relocations[at].r_info), scratch).section);
  }

  std::vector<InputSection*> pending_;
  std::unordered_multimap<const InputSection*, InputSection*> dependents_;
};

void mark_reachable(Linker& linker) {
  std::unordered_set<std::string_view> bounded;
  for (const Symbol* symbol : linker.boundaries)
    for (const std::string_view prefix : {"__start_", "__stop_"})
      if (symbol->name().starts_with(prefix) && linker.request.bounds_keep_sections)
        bounded.insert(symbol->name().substr(prefix.size()));
  SectionMarker marker;
  for (const auto& file : linker.objects) {
    for (InputSection& section : file->sections) {
      if (!section.allocated || section.is_eh_frame) continue;
      section.alive = false;
      if (section.link_order) marker.follow(section, linked_section(section));
      if (is_root(section, bounded)) marker.mark(&section);
    }
  }
  linker.symbols.for_each([&](Symbol& symbol) {
    if (symbol.common) symbol.section->alive = false;
  });
  for (const Symbol* symbol : linker.roots) marker.mark(symbol->section);
  linker.symbols.for_each([&](Symbol& symbol) {
    if (symbol.exported || (linker.request.keep_visible && !symbol.hidden()))
      marker.mark(symbol.section);
  });
  marker.run();
}

}  // namespace

// Objects bring code and data that the program never uses. Under --gc-sections this follows
// relocations from the entry point, the exports and the constructors, and drops every section that
// it does not reach.
void collect_garbage(Linker& linker) {
  if (linker.request.gc_sections && !linker.relocatable()) mark_reachable(linker);
  // A section that describes another goes with it.
  for (const auto& file : linker.objects)
    for (InputSection& section : file->sections)
      if (section.link_order &&
          (linked_section(section) == nullptr || !linked_section(section)->alive))
        section.alive = false;
}

}  // namespace omos::linker
