// Versions, visibility and search order.
#include "server/passes/bind/lookup.h"

#include <algorithm>

namespace omos {
namespace {

// Indices 0 and 1 mean no version. An unversioned reference also takes a library's oldest.
constexpr uint16_t oldest_version_index = 2;

bool is_local(const DynamicSymbol& symbol) {
  return symbol.binding == STB_LOCAL || symbol.visibility == STV_HIDDEN ||
         symbol.visibility == STV_INTERNAL;
}

// An undefined symbol with a value is a PLT entry that stands for the function's address.
bool can_define(const DynamicSymbol& symbol, Use use) {
  if (symbol.value == 0 && symbol.section != SHN_ABS && symbol.type != STT_TLS) return false;
  if (use == Use::itself && !symbol.is_defined()) return false;
  return symbol.type == STT_NOTYPE || symbol.type == STT_OBJECT || symbol.type == STT_FUNC ||
         symbol.type == STT_COMMON || symbol.type == STT_TLS || symbol.type == STT_GNU_IFUNC;
}

bool searches_itself_first(const ElfModule& module) {
  return module.dynamic_value(DT_SYMBOLIC) ||
         (module.dynamic_value(DT_FLAGS).value_or(0) & DF_SYMBOLIC) != 0;
}

}  // namespace

std::optional<Definition> Scope::find_in(size_t module, const DynamicSymbol& reference,
                                         bool exact_version, Use use) const {
  const ElfModule& elf = *modules_[module];
  std::optional<DynamicSymbol> match;
  std::vector<DynamicSymbol> defaults;
  for (const uint32_t index : elf.find_symbols(reference.name)) {
    DynamicSymbol symbol = elf.symbol(index);
    if (!can_define(symbol, use)) continue;
    const bool stands_for_any = symbol.version.empty() && !symbol.version_hidden && !exact_version;
    if (elf.versions().empty() ||
        (reference.version.empty() ? symbol.version_index <= oldest_version_index
                                   : symbol.version == reference.version || stands_for_any)) {
      match = std::move(symbol);
      break;
    }
    if (reference.version.empty() && !symbol.version_hidden) defaults.push_back(std::move(symbol));
  }
  if (!match && defaults.size() == 1) match = defaults.front();
  if (!match || is_local(*match)) return std::nullopt;
  return Definition{module, std::move(*match)};
}

// The first definition wins, weak or not.
std::optional<Definition> Scope::search(size_t from, const DynamicSymbol& reference,
                                        Use use) const {
  const bool exact_version =
      std::ranges::any_of(modules_[from]->versions(), [&](const SymbolVersion& version) {
        return version.index == reference.version_index && version.hidden;
      });
  if (from != 0 && searches_itself_first(*modules_[from]))
    if (auto own = find_in(from, reference, exact_version, use)) return own;
  for (size_t module = use == Use::copy ? 1 : 0; module < modules_.size(); ++module)
    if (auto found = find_in(module, reference, exact_version, use)) return found;
  return std::nullopt;
}

std::optional<Definition> Scope::look_up(size_t from, const DynamicSymbol& reference,
                                         Use use) const {
  if (is_local(reference)) return Definition{from, reference};
  auto found = search(from, reference, use);
  if (!found || reference.visibility != STV_PROTECTED) return found;
  // Nothing overrides a protected symbol, but its address may still be an executable's PLT entry.
  const auto real = search(from, reference, Use::itself);
  if (real && real->module != from) return Definition{from, reference};
  return found;
}

std::vector<Definition> Scope::unique_definitions(const std::string& name) const {
  std::vector<Definition> definitions;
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
