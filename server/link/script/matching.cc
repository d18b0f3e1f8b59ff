// Finds the pattern of a script that chooses each input section.
#include "server/link/script/matching.h"

#include <algorithm>

#include "server/link/passes.h"

namespace omos::linker {
namespace {

// ARCHIVE:MEMBER may lack either side. Any other glob is for the member's or the file's own name.
bool file_matches(const std::string& glob, const ObjectFile* file, bool archives_too = false) {
  if (glob == "*") return true;
  if (file == nullptr) return false;
  const std::string& path = file->input->path;
  std::string_view own = file->name;
  const bool is_member = file->from_archive && own.starts_with(path + '(');
  if (is_member) own = own.substr(path.size() + 1, own.size() - path.size() - 2);
  const size_t colon = glob.find(':');
  if (colon == std::string::npos)  // an archive's exact name stands for all its members
    return glob_matches(glob, own) ||
           (is_member &&
            (archives_too ? glob_matches(glob, path) : glob == path || glob == name_of(path)));
  return (colon + 1 == glob.size() ||
          glob_matches(std::string_view(glob).substr(colon + 1), own)) &&
         (colon == 0 ? !is_member : is_member && glob_matches(glob.substr(0, colon), path));
}

bool is_excluded_file(const std::vector<std::string>& globs, const ObjectFile* file) {
  return std::ranges::any_of(
      globs, [&](const std::string& glob) { return file_matches(glob, file, true); });
}

bool takes_from(const Linker& linker, const InputRule& rule, const ObjectFile* file) {
  return applies(linker, *rule.output) && file_matches(rule.file, file) &&
         !is_excluded_file(rule.excluded_files, file);
}

// A script among the inputs comes after the default layout, which has chosen by then.
bool comes_too_late(const Linker& linker, const InputRule& rule) {
  return !linker.script.replaces_default() && rule.number >= linker.script.inserted_rules;
}

void match_file(const Linker& linker, ObjectFile& file) {
  std::vector<const InputRule*> rules;
  for (const InputRule& rule : linker.script.rules)
    if (takes_from(linker, rule, &file)) rules.push_back(&rule);
  for (InputSection& section : file.sections) {
    if (!section.alive) continue;
    const std::string_view name = section.name();
    const auto found = std::ranges::find_if(rules, [&](const InputRule* rule) {
      return matching_pattern(*rule, &file, name, section.flags) != nullptr;
    });
    section.rule = found != rules.end() && (section.stem == 0 || !comes_too_late(linker, **found))
                       ? (*found)->number
                       : no_index;
  }
}

// Returns whether sections have lost their rule by it.
bool drop_failed_conditions(Linker& linker) {
  std::map<const OutputRule*, bool> writable;
  for (const auto& file : linker.objects)
    for (const InputSection& section : file->sections)
      if (const InputRule* rule = linker.rule_of(section);
          section.alive && rule != nullptr &&
          rule->output->condition != OutputRule::Condition::none)
        writable[rule->output] |= section.writable();
  return std::ranges::count_if(writable, [&](const auto& entry) {
           return entry.second != (entry.first->condition == OutputRule::Condition::writable) &&
                  linker.failed_conditions.insert(entry.first).second;
         }) != 0;
}

// GNU ld would open such a file by itself.
void refuse_unknown_files(const Linker& linker) {
  for (const InputRule& rule : linker.script.rules) {
    if (rule.file.find_first_of("*?[:") != std::string::npos || rule.file == "CONSTRUCTORS" ||
        linker.mappings.contains(rule.file) ||
        std::ranges::any_of(linker.objects,
                            [&](const auto& file) { return file_matches(rule.file, file.get()); }))
      continue;
    rule.place.complain(fmt::format(
        "`{}` is not among the inputs; name it on the command line, spelled alike", rule.file));
  }
}

}  // namespace

const InputRule::Pattern* matching_pattern(const InputRule& rule, const ObjectFile* file,
                                           std::string_view name, uint64_t flags) {
  if ((flags & rule.with_flags) != rule.with_flags || (flags & rule.without_flags) != 0)
    return nullptr;
  for (const InputRule::Pattern& pattern : rule.patterns)
    if (glob_matches(pattern.glob, name) && !is_excluded_file(pattern.excluded_files, file))
      return &pattern;
  return nullptr;
}

const InputRule* rule_for(const Linker& linker, std::string_view name, uint64_t flags,
                          const ObjectFile* owner) {
  for (const InputRule& rule : linker.script.rules)
    if (takes_from(linker, rule, owner) && !comes_too_late(linker, rule) &&
        matching_pattern(rule, owner, name, flags) != nullptr)
      return &rule;
  return nullptr;
}

const OutputRule* rule_named(const Linker& linker, std::string_view name) {
  const auto& named = linker.script.output_named;
  if (named.empty() || name == "/DISCARD/") return nullptr;
  for (auto found = named.lower_bound(name); found != named.end() && found->first == name; ++found)
    if (applies(linker, *found->second)) return found->second;
  return nullptr;
}

bool applies(const Linker& linker, const OutputRule& rule) {
  return !linker.failed_conditions.contains(&rule);
}

OutputSection* find_described(const Linker& linker, std::string_view name) {
  const auto found = linker.described_outputs.find(rule_named(linker, name));
  return found != linker.described_outputs.end() ? found->second : linker.find_output(name);
}

OutputSection& output_for(Linker& linker, const OutputRule& rule) {
  OutputSection*& output = linker.described_outputs[&rule];
  if (output == nullptr) {
    output = &linker.output_storage.emplace_back(OutputSection{rule.name, SHT_NOBITS});
    output->rule = &rule;
    linker.outputs.push_back(output);
  }
  return *output;
}

// A script says which sections go where, which to keep and which to discard, and garbage collection
// must know the last two. This gives each input section the first rule that chooses it.
void match_script_rules(Linker& linker) {
  if (linker.script.rules.empty() && !linker.script.replaces_default()) return;
  refuse_unknown_files(linker);
  linker.drops_used_sections = true;
  do {
    linker.for_each_object([&](ObjectFile& file) { match_file(linker, file); });
  } while (drop_failed_conditions(linker));
  linker.for_each_object([&](ObjectFile& file) {
    for (InputSection& section : file.sections) {
      if (!section.alive) continue;
      const InputRule* rule = linker.rule_of(section);
      section.always_kept |= rule != nullptr && rule->keeps;
      section.discarded = rule != nullptr
                              ? rule->output->discards()
                              : linker.script.replaces_default() && linker.request.discard_orphans;
      section.alive = !section.discarded;
    }
  });
}

}  // namespace omos::linker
