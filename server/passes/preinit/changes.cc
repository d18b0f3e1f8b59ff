// Compares the written pages of two trials with each other and with their originals.
#include "server/passes/preinit/changes.h"

#include <bit>
#include <functional>

#include "server/passes/preinit/trial.h"

namespace omos {
namespace {

using launch::Source;
using Page = std::array<uint64_t, page_size / 8>;
using Pair = std::array<uint64_t, 2>;

constexpr int mangling_rotation = 17;

void for_each_written_word(const std::array<BeforeAndAfter, 2>& runs,
                           const std::vector<Range>& ranges,
                           const std::function<void(Address, Pair)>& visit) {
  std::set<Address> pages;
  for (const BeforeAndAfter& run : runs)
    for (const Range range : ranges)
      for (const Address page : run.after.written_pages(range)) pages.insert(page);
  const auto read = [](const Tracee& process, Address page) {
    try {
      return process.read_record<Page>(page);
    } catch (const Error&) {
      return Page{};  // the heap has grown since
    }
  };
  for (const Address page : pages) {
    const std::array before{read(runs[0].before, page), read(runs[1].before, page)};
    const std::array after{read(runs[0].after, page), read(runs[1].after, page)};
    for (size_t index = 0; index < after[0].size(); ++index)
      if (after[0][index] != before[0][index] || after[1][index] != before[1][index])
        visit(page + index * 8, {after[0][index], after[1][index]});
  }
}

Pair values_of(const std::array<BeforeAndAfter, 2>& runs, Source source) {
  const std::vector<ProcessValue>& first = runs[0].initial_stack.process_values();
  for (size_t index = 0; index < first.size(); ++index)
    if (first[index].source == source)
      return {first[index].value, runs[1].initial_stack.process_values()[index].value};
  return {};
}

// Whether the bytes that differ are what is left of `source`, plus some offset, in a word that was
// then partly overwritten: padding that was copied from the stack, or a freed block's old link.
bool is_remnant(Pair word, Pair source) {
  const uint64_t differing = word[0] ^ word[1];
  const int low = std::countr_zero(differing) / 8 * 8;
  const int high = (std::bit_width(differing) + 7) / 8 * 8;
  const uint64_t mask = UINT64_MAX >> (64 - (high - low));
  const uint64_t seen = (word[0] >> low) - (word[1] >> low);
  const uint64_t expected = (source[0] - source[1]) >> low;
  return ((seen - expected) & mask) <= (low == 0 ? 0 : 1);  // the lost bytes may have borrowed
}

class Explainer {
 public:
  Explainer(const std::array<BeforeAndAfter, 2>& runs, Range heap)
      : difference_(runs[0].initial_stack.process_values(), runs[1].initial_stack.process_values()),
        heap_(heap),
        guard_(values_of(runs, Source::pointer_guard)),
        canary_(values_of(runs, Source::canary)),
        stack_(values_of(runs, Source::stack)),
        random_(values_of(runs, Source::random)) {}

  Change explain(Address address, Pair word) {
    if (word[0] == word[1]) return {word[0]};
    const uint64_t plain = std::rotr(word[0], mangling_rotation) ^ guard_[0];
    if (plain == (std::rotr(word[1], mangling_rotation) ^ guard_[1])) return {plain, true};

    difference_.fixups.clear();
    if (!difference_
             .explain(address, bytes_of(record_text(word[0])), bytes_of(record_text(word[1])))
             .empty()) {
      if (heap_.contains(address) &&
          (is_remnant(word, stack_) || is_remnant(word, canary_) || is_remnant(word, random_)))
        return {word[0]};
      throw Disqualified("keep a value that differs between processes");
    }
    const launch::Fixup fixup = difference_.fixups.begin()->second;
    // A freed block holds malloc's random key, only to notice a second free; padding may hold
    // a canary from the stack.
    const bool is_secret = fixup.source == Source::random || fixup.source == Source::canary;
    if (is_secret && heap_.contains(address)) return {0};
    const bool is_vdso = fixup.source == Source::auxiliary_value && fixup.index == AT_SYSINFO_EHDR;
    const bool is_frame = fixup.source == Source::stack && fixup.addend < 0;
    if (is_vdso || is_frame || is_secret) return {word[0], false, fixup};
    throw Disqualified(fixup.source == Source::thread_id ? "keep the thread id"
                                                         : "keep the arguments or the environment");
  }

 private:
  Difference difference_;
  Range heap_;
  Pair guard_;
  Pair canary_;
  Pair stack_;
  Pair random_;
};

}  // namespace

std::set<Address> written_words(const std::array<BeforeAndAfter, 2>& runs,
                                const std::vector<Range>& ranges) {
  std::set<Address> words;
  for_each_written_word(runs, ranges, [&](Address address, Pair) { words.insert(address); });
  return words;
}

Changes explain_changes(const std::array<BeforeAndAfter, 2>& runs, const std::vector<Range>& ranges,
                        Range heap) {
  Explainer explainer(runs, heap);
  Changes changes;
  for_each_written_word(runs, ranges, [&](Address address, Pair word) {
    changes.emplace_hint(changes.end(), address, explainer.explain(address, word));
  });
  return changes;
}

}  // namespace omos
