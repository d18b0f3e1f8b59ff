// Reads the symbols of objects, archives and stock files into one form.
#include "server/eval/unit.h"

#include <set>

#include "server/arch/machine.h"
#include "server/arch/relocations.h"

namespace omos::modules {
namespace {

void mark_relocated(const ElfModule& elf, std::vector<SymbolRole>& roles) {
  const std::vector<DynamicSymbol>& symbols = elf.symbols();
  std::set<std::pair<uint64_t, uint64_t>> copies;
  for (const auto table : {elf.relocations(), elf.plt_relocations()}) {
    for (const Elf64_Rela& relocation : table) {
      const size_t index = ELF64_R_SYM(relocation.r_info);
      if (index >= symbols.size()) fail("{}: a relocation names no symbol", elf.path());
      roles[index].relocated = true;
      if (arch::relocation_kind(relocation) == arch::RelocationKind::copy)
        copies.emplace(symbols[index].value, symbols[index].size);
    }
  }
  // A copy's aliases, such as environ and __environ, have no relocation of their own.
  for (size_t i = 1; i < symbols.size(); ++i)
    roles[i].copy = symbols[i].is_defined() && symbols[i].type != STT_TLS &&
                    copies.contains({symbols[i].value, symbols[i].size});
}

}  // namespace

std::shared_ptr<Unit> Unit::with_functions(const std::set<std::string>& names) {
  auto unit = std::make_shared<Unit>(FileKind::object, "", "");
  std::map<std::string, SymbolFacts>& symbols = unit->symbols_.emplace();
  for (const std::string& name : names)
    symbols[name] = {.defined = true, .has_default = true, .exported = true, .function = true};
  return unit;
}

const ElfModule& Unit::elf() const {
  if (!elf_) elf_ = ElfModule::open(path);
  return *elf_;
}

std::string Unit::soname() const {
  return kind == FileKind::shared_library && !elf().soname().empty() ? elf().soname()
                                                                     : name_of(path);
}

bool Unit::is_interpreter() const { return soname() == arch::machine.interpreter_soname; }

const std::vector<SymbolRole>& Unit::roles() const {
  const std::vector<DynamicSymbol>& symbols = elf().symbols();
  if (roles_.size() == symbols.size()) return roles_;
  roles_.resize(symbols.size());
  mark_relocated(elf(), roles_);
  const bool binds_itself = kind == FileKind::executable || elf().dynamic_value(DT_SYMBOLIC) ||
                            (elf().dynamic_value(DT_FLAGS).value_or(0) & DF_SYMBOLIC) != 0;
  const bool all_exempt = is_interpreter();
  for (size_t i = 0; i < symbols.size(); ++i) {
    const DynamicSymbol& symbol = symbols[i];
    SymbolRole& role = roles_[i];
    const bool names_version = symbol.section == SHN_ABS && symbol.value == 0;
    role.definition = symbol.is_defined() && symbol.binding != STB_LOCAL && !role.copy;
    role.prebound = role.definition && (binds_itself || symbol.visibility != STV_DEFAULT);
    role.exempt = all_exempt || names_version || symbol.binding == STB_LOCAL ||
                  symbol.version == "GLIBC_PRIVATE";
  }
  return roles_;
}

const std::map<std::string, SymbolFacts>& Unit::symbols() const {
  if (symbols_) return *symbols_;
  std::map<std::string, SymbolFacts> found;
  const auto add = [&](const ListedSymbol& symbol) {
    SymbolFacts& facts = found[symbol.name];
    if (!symbol.defined) return;
    facts.defined = true;
    facts.exported |= !symbol.hidden;
    facts.per_thread |= symbol.type == STT_TLS;
    if (!symbol.default_version) return;
    facts.has_default = true;
    facts.strong |= !symbol.weak && !symbol.common && (is_object() || kind == FileKind::executable);
    facts.function |= symbol.type == STT_FUNC || symbol.type == STT_GNU_IFUNC;
  };
  if (is_stock()) {
    for (size_t i = 0; i < roles().size(); ++i) {
      const DynamicSymbol& symbol = elf().symbols()[i];
      if (roles_[i].exempt) continue;
      add({.name = symbol.name,
           .defined = roles_[i].definition,
           .weak = symbol.binding != STB_GLOBAL,
           .default_version = !symbol.version_hidden,
           .type = symbol.type});
    }
  } else {
    for (const ListedSymbol& symbol : list_symbols(path)) add(symbol);
  }
  return symbols_.emplace(std::move(found));
}

}  // namespace omos::modules
