// Ordinary code and data may lie anywhere in their output section. So a section takes the place of
// its namesake if it fits there, and otherwise moves behind the others, with room to grow.
//
// The place of any other section means something: constructors run in their order, thread-local
// variables have offsets that code has built in, and __start_NAME leads to a table without gaps.
// Such a section is patched only where it lies, at its old size.
//
// Debug information is appended.
#include "server/link/patch/placement.h"

#include <algorithm>
#include <unordered_set>

#include "server/link/contents.h"
#include "server/link/section_names.h"

namespace omos::linker {
namespace {

// Those that need no more than descriptions.cc does to forget an object.
bool is_appended(std::string_view name) {
  constexpr auto kinds = std::to_array<std::string_view>(
      {"abbrev", "addr", "aranges", "frame", "info", "line", "line_str", "loc", "loclists",
       "macinfo", "ranges", "rnglists", "str", "str_offsets"});
  constexpr std::string_view prefix = ".debug_";
  return name.starts_with(prefix) && std::ranges::count(kinds, name.substr(prefix.size())) != 0;
}

bool has_fixed_place(const InputSection& section) {
  if (!section.allocated()) return section.name() != ".comment" && !is_appended(section.name());
  return section.stem == 0 && !section.is_eh_frame;
}

// Where a name repeats, the first goes with the first, and so on.
void find_namesakes(Replacement& replacement) {
  std::unordered_map<std::string_view, std::vector<InputSection*>> unmatched;
  ArenaVector<InputSection>& old = replacement.old->sections;
  for (auto section = old.rbegin(); section != old.rend(); ++section)
    unmatched[section->name()].push_back(&*section);
  for (const InputSection& section : replacement.fresh->sections) {
    std::vector<InputSection*>& alike = unmatched[section.name()];
    replacement.namesakes.push_back(alike.empty() ? nullptr : alike.back());
    if (!alike.empty()) alike.pop_back();
  }
  for (const auto& [name, sections] : unmatched)
    for (const InputSection* section : sections)
      if (section->alive && has_fixed_place(*section))
        cannot_patch("{} has lost its section {}", replacement.old->name, name);
}

// As gc.cc does, but what was in use stays so. A section of another object that was dropped is left
// for the scan of relocations to find.
void mark_used(std::span<const Replacement> replacements) {
  std::unordered_set<InputSection*> unreached;
  std::vector<InputSection*> pending;
  for (const Replacement& replacement : replacements) {
    for (InputSection& section : replacement.fresh->sections) {
      if (!section.alive || !section.is_collectable()) continue;
      unreached.insert(&section);
      const InputSection* namesake = replacement.namesake(section);
      if (section.always_kept || (section.stem == 0 && (namesake == nullptr || namesake->alive)))
        pending.push_back(&section);
    }
    const ObjectFile& file = *replacement.fresh;
    for (const Symbol* symbol : std::span(file.symbols).subspan(file.first_global))
      if (symbol->file == &file && (symbol->exported || symbol->slots != 0))
        pending.push_back(symbol->section);
  }
  while (!pending.empty()) {
    InputSection* section = pending.back();
    pending.pop_back();
    if (unreached.erase(section) != 0)
      for_each_section_kept_by(*section, [&](InputSection* kept) { pending.push_back(kept); });
  }
  for (InputSection* section : unreached) section->alive = false;
}

bool can_stand_in(const InputSection& section, const InputSection& old) {
  return section.size == old.size && section.alignment_log == old.alignment_log &&
         section.flags == old.flags && section.header().sh_type == old.header().sh_type &&
         !section.has(SHF_MERGE) && !is_old_style_list(section.c_name());
}

bool can_hold(const OutputSection& output, const InputSection& section) {
  constexpr uint64_t access = SHF_ALLOC | SHF_WRITE | SHF_EXECINSTR;
  return (section.flags & access & ~output.flags) == 0 && section.alignment() <= page_size &&
         (output.type != SHT_NOBITS || section.data == nullptr);
}

OutputSection* patched_output_of(const Linker& linker, const InputSection& section,
                                 const InputSection* namesake) {
  if (has_fixed_place(section))
    return namesake != nullptr && namesake->alive && can_stand_in(section, *namesake)
               ? namesake->output
               : nullptr;
  if (section.is_eh_frame) return linker.made.eh_frame;
  OutputSection* output =
      linker.find_output(section.allocated() ? section_stems[section.stem].output : section.name());
  return output != nullptr && can_hold(*output, section) ? output : nullptr;
}

}  // namespace

void choose_sections(Linker& linker, std::span<Replacement> replacements) {
  for (Replacement& replacement : replacements) {
    ObjectFile& file = *replacement.fresh;
    // Equal strings in debug information mean nothing, and are too many to keep an index of.
    for (InputSection& section : file.sections)
      if (!section.allocated()) section.flags &= ~uint32_t{SHF_MERGE};
    digest_sections(linker, file);
    find_namesakes(replacement);
  }
  mark_used(replacements);
  for (const Replacement& replacement : replacements) {
    for (InputSection& section : replacement.fresh->sections) {
      const InputSection* namesake = replacement.namesake(section);
      if (section.name() == ".comment") section.alive = false;
      if (section.alive) section.output = patched_output_of(linker, section, namesake);
      const bool is_lost = namesake != nullptr && namesake->alive && has_fixed_place(*namesake) &&
                           !(section.alive && has_fixed_place(section));
      if (is_lost || (section.alive && section.output == nullptr))
        cannot_patch("the section {} of {} needs another place", section.name(),
                     section.file->name);
    }
  }
}

Placement::Placement(Linker& linker) : linker_(linker) {
  for (const auto& file : linker.objects) {
    for (const InputSection& section : file->sections) {
      if (!section.alive || section.pieces == nullptr || !section.allocated()) continue;
      const MergedPieces& pieces = *section.pieces;
      Pool& pool = pool_for(section);
      for (size_t number = 0; number < pieces.count(); ++number)
        pool.offsets.try_emplace(pieces.piece(number),
                                 pieces.pool->offset + pieces.offsets[number].output);
    }
  }
}

Placement::Pool& Placement::pool_for(const InputSection& section) {
  Pool& pool = pools_[{section.output, section.header().sh_entsize, section.alignment_log,
                       section.has(SHF_STRINGS)}];
  if (pool.start == nullptr) (pool.start = &linker_.new_section(0, 1))->output = section.output;
  return pool;
}

// Programs do compare the addresses of string literals, and find them equal under any linker.
void Placement::merge(InputSection& section, PatchBuffer& buffer) {
  Pool& pool = pool_for(section);
  MergedPieces& pieces = *section.pieces;
  pieces.pool = pool.start;
  for (size_t number = 0; number < pieces.count(); ++number) {
    const std::string_view piece = pieces.piece(number);
    auto known = pool.offsets.find(piece);
    if (known == pool.offsets.end()) {
      const uint32_t offset = take_room(*section.output, piece.size(), section.alignment());
      known = pool.offsets.emplace(linker_.keep(std::string(piece)), offset).first;
      buffer.write(*section.output, offset, piece);
    }
    pieces.offsets[number].output = known->second;
  }
}

void Placement::place(const Replacement& replacement, PatchBuffer& buffer) {
  for (InputSection& section : replacement.fresh->sections) {
    if (!section.alive || section.is_eh_frame) continue;
    const InputSection* old = replacement.namesake(section);
    if (section.pieces != nullptr) {
      merge(section, buffer);
    } else if (has_fixed_place(section)) {
      section.offset = old->offset;
    } else if (!section.allocated()) {
      section.offset = take_room(*section.output, section.size, section.alignment());
    } else {
      const bool has_place = old != nullptr && old->alive && old->output == section.output &&
                             old->pieces == nullptr && old->address() % section.alignment() == 0;
      uint64_t capacity = 0;
      if (has_place) {
        const auto placed = capacities_.extract(old);
        capacity = placed ? placed.mapped() : old->size;
        section.offset = old->offset;
      }
      if (!has_place || section.size > capacity) {
        capacity = section.size + section.size / 2 + 64;
        section.offset = take_room(*section.output, capacity, section.alignment());
      }
      capacities_[&section] = capacity;
    }
  }
}

}  // namespace omos::linker
