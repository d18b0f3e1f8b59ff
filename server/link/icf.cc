// Keeps one of each set of functions that are the same.
#include <xxhash.h>

#include <algorithm>
#include <unordered_set>

#include "server/link/passes.h"
#include "server/link/script/syntax.h"
#include "server/link/section_names.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

using Digest = std::pair<uint64_t, uint64_t>;

Digest digest_of(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return {hash.low64, hash.high64};
}

// The sections whose address the program may compare with another's.
std::unordered_set<const InputSection*> addressed_sections(Linker& linker) {
  std::unordered_set<const InputSection*> addressed;
  for (const Symbol* root : linker.roots) addressed.insert(root->section);
  linker.symbols.for_each([&](const Symbol& symbol) {
    if (symbol.exported) addressed.insert(symbol.section);
  });
  for (const auto& file : linker.objects) {
    for (const InputSection& section : file->sections) {
      if (!section.alive || !section.allocated() || !section.is_collectable()) continue;
      for (const Elf64_Rela relocation : section.relocations)
        if (const InputSection* target = file->section_of(ELF64_R_SYM(relocation.r_info));
            target != nullptr && target->has(SHF_EXECINSTR) &&
            !target::is_branch(section, relocation))
          addressed.insert(target);
    }
  }
  return addressed;
}

// Two functions are the same if their bytes are, and what they refer to is the same in turn. They
// may refer to each other, so all that look alike start in one class, and classes are split until
// none can be.
class CodeFolder {
 public:
  explicit CodeFolder(Linker& linker) : linker_(linker) {
    std::unordered_set<const InputSection*> addressed;
    if (linker.request.folding == Folding::safe) addressed = addressed_sections(linker);
    for (const auto& file : linker.objects) {
      for (InputSection& section : file->sections) {
        if (!section.alive || section_stems[section.stem].output != ".text" || section.size == 0 ||
            section.data == nullptr || section.writable() || section.always_kept ||
            section.link_order || addressed.contains(&section))
          continue;
        numbers_[&section] = candidates_.size();
        candidates_.push_back({&section});
      }
    }
  }

  void run() {
    linker_.workers.for_each(candidates_, [&](Candidate& candidate) { describe(candidate); });
    constexpr int most_rounds = 100;
    size_t classes = 0;
    for (int round = 0; std::exchange(classes, number_classes()) != classes; ++round) {
      // A long chain of calls would take a round for each, so in the end callees must be identical.
      linker_.workers.for_each(candidates_, [&](Candidate& candidate) {
        std::vector<uint32_t> context{candidate.leader};
        for (const uint32_t callee : candidate.callees)
          context.push_back(round < most_rounds ? candidates_[callee].leader : callee);
        candidate.digest = digest_of(records_text(context));
      });
    }
    fold();
  }

 private:
  struct Candidate {
    InputSection* section;
    std::vector<uint32_t> callees;  // the candidates that it refers to
    Digest digest;
    uint32_t leader = 0;  // the first of its class
  };

  void add_targets(Candidate& candidate, const InputSection& section, size_t first, size_t end,
                   uint64_t start, std::string& text) const {
    for (size_t at = first; at < end; ++at) {
      const Elf64_Rela entry = section.relocations[at];
      Symbol scratch;
      const Symbol& symbol = section.file->symbol(ELF64_R_SYM(entry.r_info), scratch);
      const InputSection* home =
          symbol.preemptible || symbol.type == STT_GNU_IFUNC ? nullptr : symbol.section;
      const void* identity = home != nullptr || &symbol == &scratch
                                 ? static_cast<const void*>(symbol.section)
                                 : &symbol;
      uint64_t value = symbol.value;
      if (const auto callee = numbers_.find(home); callee != numbers_.end()) {
        candidate.callees.push_back(callee->second);
        identity = this;
      } else if (home != nullptr && home->pieces != nullptr && symbol.type != STT_SECTION &&
                 value < home->size) {
        const MergedPieces& pieces = *home->pieces;  // equal constants will be merged
        const size_t number = pieces.number_at(value);
        text += record_text(digest_of(pieces.piece(number)).first);
        text += pieces.piece(number);
        value = (value - pieces.offsets[number].input) << 8 | home->alignment_log;
        identity = &linker_;
      }
      text += record_text(std::array<uint64_t, 5>{
          entry.r_offset - start,
          ELF64_R_INFO(symbol.type == STT_GNU_IFUNC ? 1 : 0, ELF64_R_TYPE(entry.r_info)),
          static_cast<uint64_t>(entry.r_addend), value, std::bit_cast<uint64_t>(identity)});
    }
  }

  void describe(Candidate& candidate) const {
    const InputSection& section = *candidate.section;
    std::string text(record_text(
        std::array<uint64_t, 3>{section.size, section.relocations.size(), section.rule}));
    text += text_of({section.data, section.size});
    add_targets(candidate, section, 0, section.relocations.size(), 0, text);
    // They must also unwind alike, with the same handlers.
    const auto& frames = section.file->frames;
    for (uint32_t at = section.first_frame; at != no_index; at = frames[at].next) {
      text += record_text(frames[at].code_offset);
      for (const InputFrame* frame : {&frames[at], &frames[frames[at].cie]}) {
        constexpr uint32_t heading = 8;  // its length, and an FDE's distance to its CIE
        const Bytes record(frame->section->data + frame->offset, frame->size);
        text += text_of(record.subspan(std::min(heading, frame->size)));
        add_targets(candidate, *frame->section,
                    frame->first_relocation + (frame->code != nullptr ? 1 : 0),
                    frame->end_relocation, frame->offset, text);
      }
    }
    candidate.digest = digest_of(text);
  }

  // Returns how many there are.
  size_t number_classes() {
    const auto hash = [](const Digest& digest) { return digest.first; };
    std::unordered_map<Digest, uint32_t, decltype(hash)> leaders(candidates_.size());
    for (uint32_t number = 0; number < candidates_.size(); ++number)
      candidates_[number].leader =
          leaders.emplace(candidates_[number].digest, number).first->second;
    return leaders.size();
  }

  void fold() {
    std::unordered_map<const InputSection*, InputSection*> leaders;
    for (const Candidate& candidate : candidates_) {
      InputSection& section = *candidate.section;
      InputSection& leader = *candidates_[candidate.leader].section;
      if (&leader == &section) continue;
      leaders[&section] = section.file->section_at[section.index] = &leader;
      leader.alignment_log = std::max(leader.alignment_log, section.alignment_log);
      section.alive = false;
      if (linker_.request.list_folded_sections)
        linker_.result.notes.push_back(
            fmt::format("folding section '{}' in file '{}' into '{}' in file '{}'", section.name(),
                        section.file->name, leader.name(), leader.file->name));
    }
    const auto redirect = [&](Symbol& symbol) {
      if (const auto found = leaders.find(symbol.section); found != leaders.end())
        symbol.section = found->second;
    };
    linker_.for_each_symbol(redirect);
    for (auto& [symbol, known] : linker_.script_symbols) redirect(known.replaced);
  }

  Linker& linker_;
  std::vector<Candidate> candidates_;
  std::unordered_map<const InputSection*, uint32_t> numbers_;
};

}  // namespace

// Templates give many functions the same code. Under --icf this keeps one of each kind. C and C++
// promise distinct addresses, so --icf=safe leaves alone those whose address is taken or exported.
void fold_identical_code(Linker& linker) {
  if (linker.request.folding != Folding::none) CodeFolder(linker).run();
}

}  // namespace omos::linker
