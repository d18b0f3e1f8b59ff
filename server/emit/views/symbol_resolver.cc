// Symbol lookup over the views of a whole program.
#include "server/emit/views/symbol_resolver.h"

#include <algorithm>

#include "server/elf/symbol_lookup.h"

namespace omos::modules {
namespace {

int search_rank(const Part* part) {
  if (part->unit->kind == FileKind::executable) return 0;
  if (part->preloaded) return 1;
  return part->unit->is_object() ? 2 : 3;
}

// Once the program is relocated, ld.so looks these up for its own use, and dies without them.
bool is_wanted_by_ld_so(const Unit& unit, const std::string& name) {
  return (name == "malloc" || name == "calloc" || name == "realloc" || name == "free" ||
          name == "pthread_mutex_lock" || name == "pthread_mutex_unlock") &&
         unit.is_c_library();
}

}  // namespace

SymbolResolver::SymbolResolver(const Module& module) {
  for (const Part& part : module.parts) order_.push_back(&part);
  std::stable_sort(order_.begin(), order_.end(),
                   [](const Part* a, const Part* b) { return search_rank(a) < search_rank(b); });
  for (const Part* part : order_) {
    if (part->unit->is_stock()) add_kept_definitions(*part);
    add_exports(*part);
  }
  find_other_instances();
}

void SymbolResolver::add_exports(const Part& part) {
  if (!part.unit->is_stock()) {
    for (const auto& [symbol, facts] : part.unit->symbols())
      for (const Alias& alias : part.binding(symbol).names)
        if (facts.exported) exports_[alias.name].push_back({{&part, symbol}});
    return;
  }
  const std::vector<DynamicSymbol>& symbols = part.unit->elf().symbols();
  for (size_t i = 1; i < symbols.size(); ++i) {
    const DynamicSymbol& symbol = symbols[i];
    if (!part.unit->roles()[i].definition) continue;
    const Definition definition{&part, symbol.name, i};
    for (const Alias& alias : part.binding(i).names)
      exports_[alias.name].push_back(
          alias.default_only
              ? Export{definition}
              : Export{definition, symbol.version, symbol.version_index, symbol.version_hidden});
  }
}

// Called when only the parts before this one have their exports.
void SymbolResolver::add_kept_definitions(const Part& part) {
  if (part.changes.empty()) return;
  const std::vector<DynamicSymbol>& symbols = part.unit->elf().symbols();
  for (size_t i = 1; i < symbols.size(); ++i) {
    const DynamicSymbol& symbol = symbols[i];
    const SymbolRole role = part.unit->roles()[i];
    if (!role.definition || role.prebound || part.binding(i).shows(symbol.name)) continue;
    const bool shadowed = look_up(symbol.name, {symbol.version}).has_value();
    if (!shadowed && !is_wanted_by_ld_so(*part.unit, symbol.name)) continue;
    kept_definitions_[{&part, i}] = shadowed ? KeptDefinition::shadowed : KeptDefinition::for_ld_so;
    exports_[symbol.name].push_back({{&part, symbol.name, i},
                                     symbol.version,
                                     symbol.version_index,
                                     symbol.version_hidden || !shadowed,
                                     true});
  }
}

void SymbolResolver::find_other_instances() {
  std::map<std::string, std::vector<const Part*>> by_soname;
  for (const Part* part : order_) {
    if (part->unit->kind != FileKind::shared_library) continue;
    std::vector<const Part*>& instances = by_soname[part->unit->soname()];
    if (!instances.empty()) second_instances_.insert(part);
    instances.push_back(part);
  }
  if (second_instances_.empty()) return;
  for (const Part* part : order_) {
    std::vector<const Part*> reached{part};
    const auto is_reached = [&](const Part* other) {
      return std::find(reached.begin(), reached.end(), other) != reached.end();
    };
    for (size_t next = 0; next < reached.size(); ++next)
      for (const auto& [name, path] : reached[next]->unit->needs)
        if (const Part* needed = provider(*reached[next], name);
            needed != nullptr && !is_reached(needed))
          reached.push_back(needed);
    for (const Part* own : reached)
      for (const Part* instance : by_soname[own->unit->soname()])
        if (!is_reached(instance)) other_instances_[part].insert(instance);
  }
}

const Part* SymbolResolver::provider(const Part& part, const std::string& needed) const {
  const std::string& path = part.unit->needs.at(needed);
  const Part* namesake = nullptr;
  for (const Part* other : order_) {
    if (other->unit->kind != FileKind::shared_library) continue;
    if (!path.empty() && (other->unit->real_path == path || other->replaces == path)) return other;
    if (namesake == nullptr && other->unit->soname() == needed) namesake = other;
  }
  return namesake;
}

// The first file with a fitting version wins.
std::optional<Definition> SymbolResolver::look_up(const std::string& name,
                                                  const Query& query) const {
  const auto found = exports_.find(name);
  if (found == exports_.end()) return std::nullopt;
  const std::vector<Export>& exports = found->second;
  for (size_t at = 0; at < exports.size();) {
    const Part* part = exports[at].definition.part;
    const bool skipped = query.skipped != nullptr && query.skipped->contains(part);
    VersionChoice choice({.name = query.version, .newest = query.newest});
    for (; at < exports.size() && exports[at].definition.part == part; ++at) {
      const Export& entry = exports[at];
      if (skipped || (entry.is_kept && !query.is_kept)) continue;
      if (choice.offer(at, entry.version, entry.version_index, entry.hidden)) break;
    }
    if (const auto chosen = choice.chosen()) return exports[*chosen].definition;
  }
  return std::nullopt;
}

std::optional<Definition> SymbolResolver::target(const Part& part, size_t index) const {
  const DynamicSymbol& symbol = part.unit->elf().symbols()[index];
  if (part.unit->roles()[index].prebound && !part.specializations.contains("deep"))
    return Definition{&part, symbol.name, index};
  const Binding binding = part.binding(index);
  const auto search = [&](const std::set<const Part*>* skipped) {
    std::optional<Definition> found;
    if (binding.keeps_version)
      found = look_up(binding.reference, {symbol.version, false, false, skipped});
    return found ? found : look_up(binding.reference, {"", true, false, skipped});
  };
  if (const auto others = other_instances_.find(&part); others != other_instances_.end())
    if (auto found = search(&others->second)) return found;
  return search(nullptr);
}

std::optional<Definition> SymbolResolver::target(const std::string& name) const {
  return look_up(name, {.newest = true});
}

std::optional<Definition> SymbolResolver::loaded(const std::string& name,
                                                 const std::string& version) const {
  return look_up(name, {.version = version, .is_kept = true});
}

KeptDefinition SymbolResolver::kept_definition(const Part& part, size_t index) const {
  const auto found = kept_definitions_.find({&part, index});
  return found == kept_definitions_.end() ? KeptDefinition::none : found->second;
}

}  // namespace omos::modules
