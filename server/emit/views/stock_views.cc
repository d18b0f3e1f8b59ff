// Operators rename, hide and replace the symbols of stock files, which cannot be linked again. So
// ld.so is given a view of each: a copy whose dynamic tables are edited to make its ordinary lookup
// find what the blueprint means. A reference keeps its name and version wherever those still lead
// to the right definition, so a file that no operator really changed needs no view.
#include "server/emit/views/stock_views.h"

#include <algorithm>

#include "base/text.h"
#include "server/arch/relocations.h"
#include "server/elf/branch_sites.h"
#include "server/eval/generate.h"

namespace omos::modules {
namespace {

void drop_version(DynamicSymbol& symbol) {
  symbol.version.clear();
  symbol.version_index = VER_NDX_GLOBAL;
  symbol.version_hidden = false;
}

bool same_entry(const DynamicSymbol& a, const DynamicSymbol& b) {
  return a.name == b.name && a.section == b.section && a.version_index == b.version_index &&
         a.version_hidden == b.version_hidden;
}

class ViewCompiler {
 public:
  ViewCompiler(const SymbolResolver& resolver, Evaluator& evaluator, const Location& where)
      : resolver_(resolver), evaluator_(evaluator), where_(where) {}

  StockViews compile() && {
    for (const Part* part : resolver_.order()) {
      if (!part->unit->is_stock()) continue;
      TableEdit& edit = views_.edits[part] = identity_edit(*part->unit);
      rename_needs(*part, edit);
      if (!part->initializers.empty()) export_initializers(*part, edit);
      const std::set<uint64_t> called = find_own_calls(*part, edit);
      for (size_t i = 1; i < part->unit->roles().size(); ++i)
        compile_symbol(*part, i, called, edit);
      std::erase_if(edit.branches, [&](const arch::Branch& branch) {
        return !edit.rebound.contains(branch.target);
      });
    }
    export_pinned_names();
    export_copies();
    std::erase_if(views_.edits, [](const auto& entry) {
      return is_identity(entry.second, entry.first->unit->elf());
    });
    return std::move(views_);
  }

 private:
  struct Copy {
    const Part* part;
    size_t index;
    Definition source;
  };

  // A library that took another's place, or that shares a soname, is needed by its path.
  void rename_needs(const Part& part, TableEdit& edit) const {
    for (std::string& name : edit.needed) {
      const std::string& original = part.unit->needs.at(name);
      const Part* provider = resolver_.provider(part, name);
      const bool is_same = provider != nullptr && provider->unit->real_path == original;
      if (is_same ? !resolver_.is_second_instance(*provider)
                  : provider == nullptr && original.empty())
        continue;
      edit.version_files[name] = is_same ? provider->unit->path : "";
      name = provider != nullptr ? provider->unit->path : "";
    }
    std::erase(edit.needed, "");
  }

  static void export_initializers(const Part& part, TableEdit& edit) {
    constexpr uint16_t any_section = 1;  // ld.so tells only defined from undefined and absolute
    edit.dropped_tags = {DT_INIT_ARRAYSZ, DT_FINI_ARRAYSZ};
    for (const int64_t tag : initializer_tags) {
      edit.dropped_tags.insert(tag);
      const uint8_t type = tag == DT_INIT || tag == DT_FINI ? STT_FUNC : STT_OBJECT;
      if (const auto address = part.unit->elf().dynamic_value(tag))
        edit.symbols.push_back({.name = initializer_symbol(part, tag),
                                .value = *address,
                                .section = any_section,
                                .type = type,
                                .binding = STB_GLOBAL});
    }
  }

  // Whether the blueprint, rather than plain ELF precedence, sends a definition's uses elsewhere.
  bool is_displaced(const Part& part, size_t index) const {
    const SymbolRole role = part.unit->roles()[index];
    if (!role.definition || role.exempt) return false;
    const Binding binding = part.binding(index);
    const std::optional<Definition> named = resolver_.target(binding.reference);
    if (!binding.shows(binding.reference)) return true;
    return named && !named->part->unit->is_stock();
  }

  // For "deep". Lists the branches to displaced functions, and returns the addresses called.
  std::set<uint64_t> find_own_calls(const Part& part, TableEdit& edit) {
    const ElfModule& elf = part.unit->elf();
    const bool is_deep = part.specializations.contains("deep");
    std::map<uint64_t, uint64_t> sizes;  // by address
    std::set<uint64_t> ifuncs;
    for (size_t i = 1; i < elf.symbols().size(); ++i) {
      const DynamicSymbol& symbol = elf.symbols()[i];
      const bool is_prebound = part.unit->roles()[i].prebound;
      if (!(is_deep || is_prebound) || !is_displaced(part, i)) continue;
      if (is_deep && symbol.type == STT_FUNC)
        sizes[symbol.value] = symbol.size;
      else if (is_deep && symbol.type == STT_GNU_IFUNC)
        ifuncs.insert(symbol.value);
      else if (is_prebound && !part.binding(i).shows(part.binding(i).reference) &&
               warned_.insert(&part).second)
        evaluator_.warn(
            part.binding(i).history.back()->where,
            fmt::format("{} bound its own uses of {} when it was linked, and they stay so{}",
                        part.label(), demangled(symbol.name),
                        is_deep ? "" : "; (specialize \"deep\" M) rebinds its calls"));
    }

    std::set<uint64_t> called;
    for (const auto table : {elf.relocations(), elf.plt_relocations()})
      for (const Elf64_Rela& relocation : table)
        if (arch::relocation_kind(relocation) == arch::RelocationKind::ifunc &&
            ifuncs.contains(relocation.r_addend))
          called.insert(relocation.r_addend);
    if (sizes.empty()) return called;
    arch::BranchTargets targets;
    for (const auto& [address, size] : sizes) targets.code.push_back(address);
    arch::Decoder decoder;
    for (const arch::Branch& branch : find_branch_sites(elf, std::move(targets), decoder).proven) {
      const bool is_loop =
          branch.address - branch.target < sizes.at(branch.target) && !branch.is_call;
      if (is_loop) continue;
      edit.branches.push_back(branch);
      called.insert(branch.target);
    }
    return called;
  }

  void compile_symbol(const Part& part, size_t index, const std::set<uint64_t>& called,
                      TableEdit& edit) {
    const DynamicSymbol& original = part.unit->elf().symbols()[index];
    const SymbolRole role = part.unit->roles()[index];
    if (original.binding == STB_LOCAL) return;
    const Binding binding = part.binding(index);
    const KeptDefinition kept = resolver_.kept_definition(part, index);

    // The entries that define it. The first is the original one, if that stays.
    std::vector<DynamicSymbol> entries;
    if (kept != KeptDefinition::none) {
      entries.push_back(original);
      entries[0].version_hidden |= kept == KeptDefinition::for_ld_so;
    }
    for (const Alias& alias : binding.names) {
      DynamicSymbol entry = original;
      entry.name = alias.name;
      if (alias.default_only) drop_version(entry);
      entries.insert(alias.name == original.name ? entries.begin() : entries.end(),
                     std::move(entry));
    }

    const bool is_called = called.contains(original.value) && is_displaced(part, index);
    if (role.relocated || role.copy || is_called) {
      const bool stays = !entries.empty() && entries[0].name == original.name &&
                         entries[0].version_index == original.version_index;
      const std::optional<Definition> target = resolver_.target(part, index);
      if (target)
        check_storage(part, original, *target);
      else
        check_unbound(part, index, binding);
      if (is_called && target != Definition{&part, original.name, index})
        edit.rebound.try_emplace(original.value, index);
      if (role.copy && target) copies_.push_back({&part, index, *target});
      if (auto reference = spell_reference(part, index, target, stays, edit))
        entries.insert(entries.begin(), std::move(*reference));
    } else if (!role.definition) {
      return;
    }
    edit.symbols[index] = entries.empty() ? DynamicSymbol{.binding = STB_GLOBAL} : entries[0];
    if (entries.size() > 1)
      edit.symbols.insert(edit.symbols.end(), entries.begin() + 1, entries.end());
  }

  // ld.so binds the two kinds to each other without a word. LTO objects do not tell theirs.
  void check_storage(const Part& part, const DynamicSymbol& symbol,
                     const Definition& target) const {
    const Unit& unit = *target.part->unit;
    const auto facts = unit.symbols().find(target.symbol);
    if ((unit.is_stock() || unit.kind == FileKind::object) && facts != unit.symbols().end() &&
        facts->second.per_thread != (symbol.type == STT_TLS))
      fail_at(where_,
              fmt::format("{} is thread-local in only one of {} and {}", demangled(symbol.name),
                          part.label(), target.part->label()),
              "declare it alike in both");
  }

  // A reference that nothing ever defined is left to ld.so, and to plugins.
  void check_unbound(const Part& part, size_t index, const Binding& binding) const {
    const DynamicSymbol& symbol = part.unit->elf().symbols()[index];
    const SymbolRole role = part.unit->roles()[index];
    if (role.copy ? !role.relocated : !role.definition && symbol.binding == STB_WEAK) return;
    if (binding.reference != symbol.name || evaluator_.store().any_defines(symbol.name))
      refuse_undefined(part, binding.reference, where_);
  }

  // The entry that the symbol's relocations are to name; nothing if its own definition serves.
  std::optional<DynamicSymbol> spell_reference(const Part& part, size_t index,
                                               const std::optional<Definition>& target, bool stays,
                                               const TableEdit& edit) {
    DynamicSymbol entry = part.unit->elf().symbols()[index];
    const SymbolRole role = part.unit->roles()[index];
    const auto finds_target = [&](const std::string& name, const std::string& version) {
      return !role.prebound && (!target || resolver_.loaded(name, version) == target);
    };
    if (role.definition) {
      const bool is_own = target == Definition{&part, entry.name, index};
      if (stays && (role.prebound ? is_own : finds_target(entry.name, entry.version))) {
        note_wanted(target, entry.name);
        return std::nullopt;
      }
      const uint8_t type = entry.type == STT_GNU_IFUNC ? STT_FUNC : entry.type;
      entry = {.name = entry.name, .type = type, .binding = STB_GLOBAL};
    }
    const auto file = edit.version_files.find(entry.version_file);
    if (file != edit.version_files.end() && file->second.empty()) drop_version(entry);

    if (!target || !finds_target(entry.name, entry.version))
      entry.name = part.binding(index).reference;
    if (!finds_target(entry.name, entry.version)) drop_version(entry);
    if (target && !finds_target(entry.name, entry.version)) entry.name = pin(*target);
    // A weak reference pulls no member from an archive.
    if (entry.binding != STB_WEAK) note_wanted(target, entry.name);
    return entry;
  }

  void note_wanted(const std::optional<Definition>& target, const std::string& name) {
    if (target && !target->part->unit->is_stock()) views_.wanted.insert(name);
  }

  // Where ld.so would find another definition under each of this one's names, it is exported once
  // more under a made-up name that nothing else defines. Returns that name.
  const std::string& pin(const Definition& definition) {
    const std::string name = private_name(definition.symbol + ".pinned", pinned_.size());
    return pinned_.try_emplace(definition, name).first->second;
  }

  void export_pinned_names() {
    for (const auto& [definition, name] : pinned_) {
      const Unit& unit = *definition.part->unit;
      if (unit.is_stock())
        views_.edits.at(definition.part)
            .symbols.push_back(unversioned_copy(unit.elf().symbols()[definition.index], name));
      else
        views_.object_names[definition.part][definition.symbol] = name;
    }
  }

  // An executable's copy of a variable must take the original's place under each of its names.
  void export_copies() {
    for (const auto& [part, index, source] : copies_) {
      std::vector<DynamicSymbol>& symbols = views_.edits.at(part).symbols;
      std::set<std::string> names;
      for (const Alias& alias : source.part->binding(source.symbol).names)
        if (resolver_.target(alias.name) == source) names.insert(alias.name);
      if (const auto pinned = pinned_.find(source); pinned != pinned_.end())
        names.insert(pinned->second);
      names.erase(symbols[index].name);
      for (const std::string& name : names)
        symbols.push_back(unversioned_copy(symbols[index], name));
    }
  }

  const SymbolResolver& resolver_;
  Evaluator& evaluator_;
  const Location& where_;
  StockViews views_;
  std::map<Definition, std::string> pinned_;
  std::vector<Copy> copies_;
  std::set<const Part*> warned_;
};

}  // namespace

DynamicSymbol unversioned_copy(DynamicSymbol symbol, const std::string& name) {
  symbol.name = name;
  drop_version(symbol);
  return symbol;
}

bool is_identity(const TableEdit& edit, const ElfModule& elf) {
  return edit.needed == elf.needed() && edit.rebound.empty() && edit.dropped_tags.empty() &&
         edit.changed_names.empty() && edit.resolved_ifuncs.empty() &&
         std::equal(edit.symbols.begin(), edit.symbols.end(), elf.symbols().begin(),
                    elf.symbols().end(), same_entry);
}

TableEdit identity_edit(const Unit& unit) {
  return {.symbols = unit.elf().symbols(), .needed = unit.elf().needed()};
}

StockViews compile_stock_views(const SymbolResolver& resolver, Evaluator& evaluator,
                               const Location& where) {
  return ViewCompiler(resolver, evaluator, where).compile();
}

void refuse_undefined(const Part& part, const std::string& symbol, const Location& where) {
  fail_at(where,
          fmt::format("undefined symbol {}, referenced by {}", demangled(public_name(symbol)),
                      part.label()),
          "merge a module that defines it; `omosctl explain FILE SYMBOL` shows what became of it");
}

}  // namespace omos::modules
