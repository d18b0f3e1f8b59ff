// Parses the patterns by which a script chooses input sections, such as KEEP(*(SORT(.a.*) .b)).
#include <elf.h>

#include "server/link/script/parse.h"

namespace omos::linker {
namespace {

std::optional<SectionSort> accept_sort(ScriptReader& reader) {
  const auto sort =
      accept_one_of<SectionSort>(reader, {{"SORT", SectionSort::name},
                                          {"SORT_BY_NAME", SectionSort::name},
                                          {"SORT_BY_ALIGNMENT", SectionSort::alignment},
                                          {"SORT_BY_INIT_PRIORITY", SectionSort::priority},
                                          {"SORT_NONE", SectionSort::none}});
  if (sort) reader.expect("(");
  return sort;
}

void read_exclusions(ScriptReader& reader, std::vector<std::string>& files) {
  if (!reader.accept("EXCLUDE_FILE")) return;
  for (reader.expect("("); !reader.accept(")");) files.push_back(reader.name("a file or `)`"));
}

void read_flags(ScriptReader& reader, InputRule& rule) {
  constexpr std::pair<std::string_view, uint64_t> flags[]{
      {"SHF_WRITE", SHF_WRITE}, {"SHF_ALLOC", SHF_ALLOC},     {"SHF_EXECINSTR", SHF_EXECINSTR},
      {"SHF_MERGE", SHF_MERGE}, {"SHF_STRINGS", SHF_STRINGS}, {"SHF_LINK_ORDER", SHF_LINK_ORDER},
      {"SHF_GROUP", SHF_GROUP}, {"SHF_TLS", SHF_TLS},
  };
  reader.as(Words::expression).expect("(");
  do {
    uint64_t& set = reader.accept("!") ? rule.without_flags : rule.with_flags;
    const std::optional<uint64_t> flag = accept_one_of(reader, flags);
    if (!flag) reader.complain_of_token("a flag such as SHF_WRITE");
    set |= *flag;
  } while (reader.accept("&"));
  reader.as(Words::files).expect(")");
}

InputRule::Pattern read_pattern(ScriptReader& reader) {
  InputRule::Pattern pattern;
  while (const std::optional<SectionSort> sort = accept_sort(reader)) {
    if (pattern.sorts.size() == 2) reader.complain("at most two kinds of sorting may nest");
    pattern.sorts.push_back(*sort);
  }
  read_exclusions(reader, pattern.excluded_files);
  pattern.glob = reader.name("a section or `)`");
  for (size_t level = 0; level < pattern.sorts.size(); ++level) reader.expect(")");
  return pattern;
}

}  // namespace

InputRule read_input_rule(ScriptReader& reader) {
  InputRule rule{.keeps = reader.as(Words::files).accept("KEEP")};
  if (rule.keeps) reader.expect("(");
  if (reader.accept("INPUT_SECTION_FLAGS")) read_flags(reader, rule);
  const std::optional<SectionSort> sort = accept_sort(reader);
  if (sort && sort != SectionSort::name && sort != SectionSort::none)
    reader.complain("files can be sorted only by name");
  rule.sorts_files = sort == SectionSort::name;
  read_exclusions(reader, rule.excluded_files);
  rule.file = reader.name("a file, an assignment or `}`");
  if (sort) reader.expect(")");
  if (reader.accept("(")) {
    while (!reader.accept(")"))
      if (!reader.accept(",")) rule.patterns.push_back(read_pattern(reader));
  } else {
    rule.patterns.push_back({"*"});
  }
  if (rule.keeps) reader.expect(")");
  return rule;
}

}  // namespace omos::linker
