// Versions, visibility and search order.
#include "server/elf/symbol_lookup.h"

#include <algorithm>

#include "server/elf/symbol_encoding.h"

namespace omos {
namespace {

bool is_local(const DynamicSymbol& symbol) {
  return symbol.binding == STB_LOCAL || symbol.visibility == STV_HIDDEN ||
         symbol.visibility == STV_INTERNAL;
}

// An undefined symbol with a value is a PLT entry that stands for the function's address.
bool can_define(const DynamicSymbol& symbol, SymbolUse use) {
  if (symbol.value == 0 && symbol.section != SHN_ABS && symbol.type != STT_TLS) return false;
  if (use == SymbolUse::itself && !symbol.is_defined()) return false;
  return symbol.type == STT_NOTYPE || symbol.type == STT_OBJECT || symbol.type == STT_FUNC ||
         symbol.type == STT_COMMON || symbol.type == STT_TLS || symbol.type == STT_GNU_IFUNC;
}

}  // namespace

bool searches_itself_first(const ElfModule& module) {
  return module.dynamic_value(DT_SYMBOLIC) ||
         (module.dynamic_value(DT_FLAGS).value_or(0) & DF_SYMBOLIC) != 0;
}

LookupScope::LookupScope(std::vector<const ElfModule*> modules, OwnScopes own_scopes)
    : modules_(std::move(modules)), own_scopes_(own_scopes) {
  for (const ElfModule* module : modules_) filters_.push_back(module->symbol_filter());
}

std::optional<FoundDefinition> LookupScope::find_in(size_t module, const DynamicSymbol& reference,
                                                    bool exact_version, SymbolUse use) const {
  const ElfModule& elf = *modules_[module];
  // A file without versions meets a reference to any.
  VersionChoice choice(elf.versions().empty() ? WantedVersion{}
                                              : WantedVersion{reference.version, exact_version});
  std::vector<DynamicSymbol> candidates;
  for (const uint32_t index : elf.find_symbols(reference.name)) {
    const DynamicSymbol& symbol = candidates.emplace_back(elf.symbol(index));
    if (can_define(symbol, use) && choice.offer(candidates.size() - 1, symbol.version,
                                                symbol.version_index, symbol.version_hidden))
      break;
  }
  const std::optional<size_t> chosen = choice.chosen();
  if (!chosen || is_local(candidates[*chosen])) return std::nullopt;
  return FoundDefinition{module, std::move(candidates[*chosen])};
}

// The first definition wins, weak or not.
std::optional<FoundDefinition> LookupScope::search(size_t from, const DynamicSymbol& reference,
                                                   SymbolUse use) const {
  const bool exact_version =
      std::ranges::any_of(modules_[from]->versions(), [&](const SymbolVersion& version) {
        return version.index == reference.version_index && version.hidden;
      });
  if (from != 0 && own_scopes_ == OwnScopes::searched && searches_itself_first(*modules_[from]))
    if (auto own = find_in(from, reference, exact_version, use)) return own;
  const uint32_t hash = gnu_hash(reference.name);
  for (size_t module = use == SymbolUse::copy ? 1 : 0; module < modules_.size(); ++module)
    if (filters_[module].may_hold(hash))
      if (auto found = find_in(module, reference, exact_version, use)) return found;
  return std::nullopt;
}

std::optional<FoundDefinition> LookupScope::look_up(size_t from, const DynamicSymbol& reference,
                                                    SymbolUse use) const {
  if (is_local(reference)) return FoundDefinition{from, reference};
  auto found = search(from, reference, use);
  if (!found || reference.visibility != STV_PROTECTED) return found;
  // Nothing overrides a protected symbol, but its address may still be an executable's PLT entry.
  const auto real = search(from, reference, SymbolUse::itself);
  if (real && real->module != from) return FoundDefinition{from, reference};
  return found;
}

std::vector<FoundDefinition> LookupScope::unique_definitions(const std::string& name) const {
  std::vector<FoundDefinition> definitions;
  for (size_t module = 0; module < modules_.size(); ++module) {
    for (const uint32_t index : modules_[module]->find_symbols(name)) {
      DynamicSymbol symbol = modules_[module]->symbol(index);
      if (symbol.binding == STB_GNU_UNIQUE && symbol.is_defined())
        definitions.push_back({module, std::move(symbol)});
    }
  }
  return definitions;
}

}  // namespace omos
