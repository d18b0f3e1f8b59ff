// Gives each of a plugin's dynamic symbols its entries in the view.
#include "server/emit/plugins/plugin_edit.h"

#include <algorithm>

#include "base/text.h"
#include "server/elf/system_libraries.h"
#include "server/emit/views/stock_views.h"

namespace omos::modules {
namespace {

// Returns the index under which the view needs this version.
uint16_t need_version(const ElfModule& elf, const std::string& name, const std::string& file,
                      TableEdit& edit) {
  uint16_t last = VER_NDX_GLOBAL;
  for (const auto* versions : {&elf.versions(), &std::as_const(edit.added_versions)}) {
    for (const SymbolVersion& version : *versions) {
      if (version.name == name && version.file == file) return version.index;
      last = std::max(last, version.index);
    }
  }
  return edit.added_versions.emplace_back(SymbolVersion{name, file, ++last}).index;
}

class PluginEditor {
 public:
  PluginEditor(const Part& plugin, const PluginLinks& links, const Module& image,
               Evaluator& evaluator)
      : plugin_(plugin), links_(links), image_(image), evaluator_(evaluator) {}

  TableEdit edit() && {
    for (size_t index = 1; index < plugin_.unit->roles().size(); ++index) {
      const SymbolRole role = plugin_.unit->roles()[index];
      if (role.exempt || !plugin_.changes.contains(original(index).name)) continue;
      if (role.definition)
        edit_definition(index);
      else if (plugin_.binding(index).reference != original(index).name)
        edit_.symbols[index] = reference_entry(original(index), plugin_.binding(index));
    }
    // The companion is relocated before the plugin, whose resolvers cannot run yet.
    for (size_t index = 1; index < edit_.symbols.size(); ++index) {
      const DynamicSymbol& entry = edit_.symbols[index];
      if (entry.type == STT_GNU_IFUNC && entry.is_defined() && !edit_.forwarded.contains(index) &&
          links_.used_by_companion.contains(entry.name))
        edit_.resolved_ifuncs.insert(index);
    }
    return std::move(edit_);
  }

 private:
  const DynamicSymbol& original(size_t index) const { return plugin_.unit->elf().symbols()[index]; }

  size_t add(DynamicSymbol entry) {
    edit_.symbols.push_back(std::move(entry));
    return edit_.symbols.size() - 1;
  }

  // Relocations go on naming entry `index`, so that is the one which its uses ask for.
  void edit_definition(size_t index) {
    const DynamicSymbol& symbol = original(index);
    const SymbolRole role = plugin_.unit->roles()[index];
    const Binding binding = plugin_.binding(index);
    if (!binding.shows(binding.reference)) note_own_uses(index, binding);

    std::optional<DynamicSymbol> used;
    for (const Alias& alias : binding.names) {
      DynamicSymbol entry = alias.default_only ? unversioned_copy(symbol, alias.name) : symbol;
      entry.name = alias.name;
      if (!used && (alias.name == binding.reference || role.prebound))
        used = std::move(entry);
      else
        add(std::move(entry));
    }
    const auto interposer = links_.interposers.find(symbol.name);
    if (interposer != links_.interposers.end() && !binding.shows(symbol.name)) {
      const size_t target =
          add({.name = interposer->second, .type = STT_FUNC, .binding = STB_GLOBAL});
      const bool is_used = !used && !role.prebound && binding.reference == symbol.name;
      edit_.forwarded[is_used ? index : add(symbol)] = target;
      if (is_used) return;
    }
    if (used) {
      edit_.symbols[index] = std::move(*used);
    } else if (!role.relocated) {
      edit_.symbols[index] = {.binding = STB_GLOBAL};
    } else if (role.prebound) {
      edit_.symbols[index] = unversioned_copy(symbol, private_name(symbol.name + ".own", index));
    } else {
      const uint8_t type = symbol.type == STT_GNU_IFUNC ? STT_FUNC : symbol.type;
      edit_.symbols[index] = reference_entry({.type = type, .binding = STB_GLOBAL}, binding);
    }
  }

  // The plugin's uses of this definition of its own are meant to go elsewhere.
  void note_own_uses(size_t index, const Binding& binding) {
    if (binding.history.empty()) return;
    const Location& where = binding.history.back()->where;
    if (plugin_.specializations.contains("deep"))
      fail_at(where, fmt::format("\"deep\" cannot apply to the plugin {}", plugin_.label()),
              "merge that library with the program");
    if (plugin_.unit->roles()[index].prebound && !std::exchange(has_warned_, true))
      evaluator_.warn(
          where, fmt::format("{} bound its own uses of {} when it was linked, and they stay so",
                             plugin_.label(), demangled(original(index).name)));
  }

  // A reference without a version takes a library's oldest, where the default one is meant.
  DynamicSymbol reference_entry(DynamicSymbol entry, const Binding& binding) {
    entry.name = binding.reference;
    if (!binding.keeps_version) entry = unversioned_copy(entry, entry.name);
    if (!resolver_) resolver_.emplace(image_);
    const std::optional<Definition> meant = resolver_->target(entry.name);
    const std::optional<Definition> found = resolver_->loaded(entry.name, entry.version);
    if (!meant || found == meant || (found && !entry.version.empty())) return entry;

    entry = unversioned_copy(entry, entry.name);
    const Unit& definer = *meant->part->unit;
    if (definer.kind != FileKind::shared_library) return entry;
    entry.version = definer.elf().symbols()[meant->index].version;
    if (!entry.version.empty())
      entry.version_index =
          need_version(plugin_.unit->elf(), entry.version, definer.soname(), edit_);
    return entry;
  }

  const Part& plugin_;
  const PluginLinks& links_;
  const Module& image_;
  Evaluator& evaluator_;
  TableEdit edit_ = identity_edit(*plugin_.unit);
  std::optional<SymbolResolver> resolver_;  // of the image
  bool has_warned_ = false;
};

}  // namespace

TableEdit edit_plugin(const Part& plugin, const PluginLinks& links, const Module& image,
                      Evaluator& evaluator) {
  return PluginEditor(plugin, links, image, evaluator).edit();
}

void stand_in_for(const Unit& original, const Unit& heir, const Module& image, TableEdit& edit) {
  const ElfModule& elf = heir.elf();
  edit.changed_names[DT_SONAME] = original.soname();
  for (const auto& [tag, folders] : {std::pair{DT_RPATH, elf.rpath()}, {DT_RUNPATH, elf.runpath()}})
    if (folders)
      substitute_token(edit.changed_names[tag] = *folders, "ORIGIN", folder_of(heir.path));

  // ld.so aborts if a version is asked of a file that has no table of versions at all.
  if (!elf.versions().empty()) return;
  for (const Part& part : image.parts)
    if (part.unit->is_stock() && part.unit->is_c_library())
      for (const SymbolVersion& version : part.unit->elf().versions())
        if (version.index == VER_NDX_GLOBAL + 1)
          need_version(elf, version.name, part.unit->soname(), edit);
}

}  // namespace omos::modules
