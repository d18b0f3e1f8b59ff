// Whichever step changes a plugin first meets the plugin's own names. So a plugin is left alone if
// no step's pattern matches those, whatever later steps would make of the result.
#include "server/emit/plugins/reach_table.h"

#include <algorithm>
#include <array>

#include "proto/plugin_reach.h"
#include "server/emit/plugins/global_scope.h"
#include "server/emit/plugins/name_automaton.h"
#include "server/eval/plugin_recipe.h"

namespace omos::modules {
namespace {

using launch::NameUse;

// Of the names that the step's pattern applies to; nothing if it has no pattern for plugins.
std::optional<NameUse> name_use_of(const RecipeStep& step) {
  if (step.operands.empty() || !step.operands[0]->holds_plugin) return std::nullopt;
  if (step.kind == RecipeStep::Kind::within) return NameUse::file;
  if (step.kind == RecipeStep::Kind::stubs) return NameUse::definition;
  if (step.kind != RecipeStep::Kind::change_symbols || is_complement(*step.node))
    return std::nullopt;
  const bool renames_references = step.node->op == Op::rename || step.node->op == Op::rename_refs;
  return renames_references ? NameUse::reference : NameUse::definition;
}

}  // namespace

std::string plugin_reach_of(const Module& image) {
  if (!holds_plugin(image)) return {};
  std::array<std::set<std::string>, launch::name_use_count> patterns;
  for (const RecipeStep* step : steps_of(image.plugins))
    if (const std::optional<NameUse> use = name_use_of(*step))
      patterns.at(static_cast<size_t>(*use)).insert(step->node->text_at(0));
  if (std::ranges::all_of(patterns, &std::set<std::string>::empty)) return {};

  launch::PluginReach header{};
  std::string table(sizeof header, '\0');
  const auto write_header = [&] { table.replace(0, sizeof header, record_text(header)); };
  for (size_t use = 0; use < patterns.size(); ++use) {
    header.automaton_offsets[use] = table.size();
    table += compile_name_automaton(patterns.at(use));
  }
  header.exempt_offset = table.size();
  write_header();

  std::set<uint64_t> hashes;
  for (const std::string& name : exempt_names(image))
    if (launch::is_reached(table.data(), NameUse::definition, name.c_str()))
      hashes.insert(launch::name_hash(name.c_str()));
  for (const uint64_t hash : hashes) table += record_text(hash);
  header.exempt_count = hashes.size();
  write_header();
  return table;
}

}  // namespace omos::modules
