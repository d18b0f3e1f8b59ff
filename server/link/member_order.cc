// Sorts the members of the output sections.
#include <algorithm>
#include <charconv>
#include <unordered_set>

#include "server/link/initializer_names.h"
#include "server/link/passes.h"
#include "server/link/script/matching.h"
#include "server/link/section_names.h"

namespace omos::linker {
namespace {

using Members = std::span<InputSection*>;

int constructor_priority(const InputSection& section) {
  constexpr int none = 65536;
  const std::string_view name = section.name();
  const std::string_view digits = name.substr(name.rfind('.') + 1);
  uint16_t priority = 0;
  if (std::from_chars(digits.begin(), digits.end(), priority).ec != std::errc()) return none;
  return is_old_style_list(section.c_name()) ? 65535 - priority : priority;
}

void sort_by(Members members, SectionSort sort) {
  if (sort == SectionSort::name) std::ranges::stable_sort(members, {}, &InputSection::name);
  if (sort == SectionSort::alignment)
    std::ranges::stable_sort(members, std::greater{}, &InputSection::alignment_log);
  if (sort == SectionSort::priority)
    std::ranges::stable_sort(members, {},
                             [](const InputSection* one) { return constructor_priority(*one); });
}

// Calls `visit` with each run of members that have the same key.
template <typename Key, typename Visit>
void for_each_run(Members members, Key key, const Visit& visit) {
  for (size_t first = 0, end = 0; first < members.size(); first = end) {
    while (end < members.size() && members[end]->*key == members[first]->*key) ++end;
    visit(members.subspan(first, end - first));
  }
}

// Their pieces run one after the other.
bool keeps_input_order(const OutputSection& output) {
  return output.name == ".init" || output.name == ".fini";
}

void sort_as_described(const Linker& linker, const InputRule& rule, Members members) {
  const auto sorted = std::ranges::find_if(
      rule.patterns, [](const auto& pattern) { return !pattern.sorts.empty(); });
  std::vector<SectionSort> sorts;
  Members chosen = members;
  if (sorted != rule.patterns.end()) {
    sorts = sorted->sorts;
    const auto rest =
        std::stable_partition(members.begin(), members.end(), [&](const InputSection* member) {
          const auto* pattern = matching_pattern(rule, member->file, member->name(), member->flags);
          return pattern != nullptr && !pattern->sorts.empty();
        });
    chosen = members.first(rest - members.begin());
  }
  if (sorts.size() < 2 && std::ranges::count(sorts, SectionSort::none) == 0 &&
      !keeps_input_order(*members[0]->output))
    sorts.push_back(linker.request.section_sort);
  for (auto sort = sorts.rbegin(); sort != sorts.rend(); ++sort) sort_by(chosen, *sort);
  if (rule.sorts_files)
    std::ranges::stable_sort(members, {}, [](const InputSection* member) {
      return member->file != nullptr ? std::string_view(member->file->name) : "";
    });
}

bool holds_constructors(const OutputSection& output) {
  return output.name == ".init_array" || output.name == ".fini_array" ||
         is_initializer_section(output.name);
}

void sort_output(const Linker& linker, OutputSection& output) {
  const auto sort_by_default = [&](Members members) {
    if (holds_constructors(output)) return sort_by(members, SectionSort::priority);
    if (linker.request.section_sort == SectionSort::none) return;
    for_each_run(members, &InputSection::stem, [&](Members alike) {
      if (alike[0]->stem != 0) sort_by(alike, linker.request.section_sort);
    });
  };
  if (output.rule == nullptr) return sort_by_default(output.members);
  std::ranges::stable_sort(output.members, {}, &InputSection::rule);
  for_each_run(output.members, &InputSection::rule, [&](Members members) {
    const InputRule* rule = linker.rule_of(*members[0]);
    if (rule == nullptr) return sort_by_default(members);
    sort_as_described(linker, *rule, members);
  });
}

// As in lld: each section goes by the first of its symbols, local or global, in the list.
void follow_symbol_order(Linker& linker) {
  const std::vector<std::string>& names = linker.request.symbol_order;
  std::unordered_map<std::string_view, size_t> places;
  for (const std::string& name : names) places.emplace(name, places.size());
  std::unordered_map<const InputSection*, size_t> ranks;
  std::unordered_set<std::string_view> found;
  Symbol scratch;
  for (const auto& file : linker.objects) {
    for (size_t index = 1; index < file->elf_symbols.size(); ++index) {
      const auto place = places.find(file->strings.at(file->elf_symbols[index].st_name));
      const InputSection* section = file->symbol(index, scratch).section;
      if (place == places.end() || section == nullptr || !section->alive) continue;
      found.insert(place->first);
      size_t& rank = ranks.emplace(section, place->second).first->second;
      rank = std::min(rank, place->second);
    }
  }
  for (const std::string& name : names)
    if (linker.request.warn_of_symbol_order && found.insert(name).second)
      linker.complain(
          Severity::warning,
          fmt::format("the symbol ordering file names {}, which the output does not define", name));
  linker.workers.for_each(linker.outputs, [&](OutputSection* output) {
    if (keeps_input_order(*output) || holds_constructors(*output)) return;
    std::vector<std::tuple<uint32_t, size_t, size_t, InputSection*>> ranked;
    for (InputSection* member : output->members) {
      const auto rank = ranks.find(member);
      ranked.emplace_back(member->rule, rank != ranks.end() ? rank->second : SIZE_MAX,
                          ranked.size(), member);
    }
    std::ranges::sort(ranked);
    for (size_t at = 0; at < ranked.size(); ++at) output->members[at] = std::get<3>(ranked[at]);
  });
}

}  // namespace

// Members lie in the order of the inputs, unless something asks for another: the priorities of
// constructors, a script's patterns, --sort-section or --symbol-ordering-file.
void sort_members(Linker& linker) {
  for (OutputSection* output : linker.outputs)
    if (!linker.relocatable() || output->rule != nullptr) sort_output(linker, *output);
  if (!linker.request.symbol_order.empty() && !linker.relocatable()) follow_symbol_order(linker);
}

}  // namespace omos::linker
