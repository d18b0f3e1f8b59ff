// Reads the lists and the slots from the words that the plan will write.
#include "server/passes/dlopen/idle_routines.h"

#include <algorithm>

#include "server/passes/skip_empty.h"

namespace omos {
namespace {

class RoutineJudge {
 public:
  RoutineJudge(const std::vector<ScopeModule>& scope, size_t plugin, const PrelinkedWords& words)
      : scope_(scope), plugin_(plugin), elf_(*scope[plugin].elf), words_(words) {}

  // How many routines the tag leads to; 0 unless all of them do nothing.
  size_t count_idle(int64_t tag) const {
    const std::optional<uint64_t> start = elf_.dynamic_value(tag);
    if (!start) return 0;
    if (tag == DT_INIT || tag == DT_FINI) return is_idle(*start) ? 1 : 0;
    const uint64_t size =
        elf_.dynamic_value(tag == DT_INIT_ARRAY ? DT_INIT_ARRAYSZ : DT_FINI_ARRAYSZ).value_or(0);
    for (uint64_t place = *start; place < *start + size; place += 8)
      if (const auto word = word_at(place);
          !word || word->first != plugin_ || !is_idle(word->second))
        return 0;
    return size / 8;
  }

 private:
  // Its provider and offset; nothing if ld.so writes it.
  std::optional<std::pair<size_t, uint64_t>> word_at(uint64_t place) const {
    for (const auto& [provider, words] : words_.words)
      if (const auto found = std::ranges::find(words, place, &launch::BoundWord::place);
          found != words.end())
        return {{provider, found->offset}};
    return std::nullopt;
  }

  SlotContent content_of(uint64_t slot) const {
    const auto word = word_at(slot);
    if (!word) return SlotContent::other;
    if (word->first == scope_.size())
      return word->second == 0 ? SlotContent::null : SlotContent::other;
    const ElfModule& provider = *scope_[word->first].elf;
    const std::optional<DynamicSymbol> finalize = provider.find_definition("__cxa_finalize");
    return provider.soname() == "libc.so.6" && finalize && finalize->value == word->second
               ? SlotContent::libc_finalize
               : SlotContent::other;
  }

  // The file stands for the memory where the code has the same offset in both.
  bool is_idle(uint64_t routine) const {
    const Elf64_Phdr* code = elf_.segment_at(routine);
    return code != nullptr && code->p_offset == code->p_vaddr &&
           has_no_effect(elf_, elf_.bytes(), routine,
                         [this](uint64_t slot) { return content_of(slot); });
  }

  const std::vector<ScopeModule>& scope_;
  size_t plugin_;
  const ElfModule& elf_;
  const PrelinkedWords& words_;
};

}  // namespace

void find_idle_routines(const std::vector<ScopeModule>& scope, size_t plugin,
                        PrelinkedWords& words) {
  for (const int64_t tag : {DT_INIT, DT_INIT_ARRAY, DT_FINI, DT_FINI_ARRAY}) {
    const size_t count = RoutineJudge(scope, plugin, words).count_idle(tag);
    if (count == 0) continue;
    words.idle_tags |= 1U << tag;
    words.counts["routines_skipped"] += count;
  }
}

}  // namespace omos
