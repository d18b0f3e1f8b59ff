// Applies version scripts and dynamic lists, and decides what is exported and what ld.so binds.
#include "server/link/exports.h"

#include <algorithm>
#include <unordered_set>

#include "base/text.h"
#include "server/link/passes.h"
#include "server/link/resolve.h"

namespace omos::linker {
namespace {

// The number of a version that a symbol's own name gives. An executable may make it up.
std::optional<uint16_t> number_of(Linker& linker, const VersionedDefinition& definition) {
  if (definition.version.empty()) return VER_NDX_GLOBAL;
  auto known = std::ranges::find(linker.versions, definition.version, &DefinedVersion::name);
  if (known == linker.versions.end()) {
    if (linker.shared()) {
      linker.report(fmt::format(
          "{}: symbol {} has version {}, which is not defined\n  add it to a version script",
          definition.file->name, definition.symbol->display_name(), definition.version));
      return std::nullopt;
    }
    known = linker.versions.insert(known, {std::string(definition.version)});
  }
  return known - linker.versions.begin() + 2;
}

bool has_own_version(const Symbol& symbol) {
  return symbol.index < symbol.file->elf_symbols.size() &&
         VersionedName(symbol.file->strings.at(symbol.file->elf_symbols[symbol.index].st_name))
             .has_suffix;
}

// A name has one default version, and one definition in each version.
void refuse_duplicate_versions(Linker& linker) {
  std::map<std::pair<std::string_view, std::string_view>, const VersionedDefinition*> seen;
  for (const VersionedDefinition& definition : linker.versioned_definitions) {
    const Symbol& symbol = *definition.symbol;
    if (symbol.file != definition.file || symbol.rank != Rank::strong) continue;
    const std::string_view name = VersionedName(symbol.name()).name;
    for (const std::string_view role : {definition.version, std::string_view("@@")}) {
      if (role == "@@" && !definition.is_default) continue;
      const VersionedDefinition& first =
          *seen.emplace(std::pair(name, role), &definition).first->second;
      if (first.version != definition.version || first.is_default != definition.is_default)
        linker.report(fmt::format(
            "duplicate symbol: {0}\n  defined as {0}{1}{2} in {3}\n  and as {0}{4}{5} in {6}\n"
            "  give each definition a version of its own, and only one `@@`",
            name, first.is_default ? "@@" : "@", first.version, first.file->name,
            definition.is_default ? "@@" : "@", definition.version, definition.file->name));
    }
  }
}

void apply_symbol_versions(Linker& linker, const Patterns& patterns) {
  if (!linker.request.allow_duplicates) refuse_duplicate_versions(linker);
  for (const VersionedDefinition& definition : linker.versioned_definitions) {
    Symbol& symbol = *definition.symbol;
    if (symbol.file != definition.file || symbol.index != definition.index) continue;
    const std::optional<uint16_t> number = number_of(linker, definition);
    if (!number) continue;
    // Only the node of its own version can hide it.
    const std::string_view name = VersionedName(symbol.name()).name;
    const bool hidden =
        is_excluded(linker, symbol) || (!definition.version.empty() && !linker.request.export_all &&
                                        patterns.match(name, number) == VER_NDX_LOCAL);
    symbol.version =
        hidden ? VER_NDX_LOCAL : *number | (definition.is_default ? 0 : hidden_version);
    // `.symver f, f@V` leaves a plain f behind, which must not become the default version.
    Symbol* plain = linker.symbols.find(name);
    if (!definition.is_default && plain != nullptr && plain->defined_here() &&
        plain->file != nullptr && !has_own_version(*plain) &&
        ((plain->section == symbol.section && plain->value == symbol.value) ||
         (plain->version == *number && patterns.names_exactly(name, *number))))
      plain->version = VER_NDX_LOCAL;
  }
}

// Packaging tools, and the linkers of other systems, know a version by a symbol of its name.
void define_version_symbols(Linker& linker) {
  for (size_t at = 0; at < linker.versions.size() && linker.binds_at_run_time(); ++at) {
    Symbol& symbol = linker.symbol_named(linker.versions[at].name);
    if (define(linker, symbol,
               {.rank = Rank::weak, .type = STT_OBJECT, .version = static_cast<uint16_t>(at + 2)}))
      symbol.listed = true;
  }
}

void check_versioned_names(Linker& linker, const Patterns& patterns) {
  std::unordered_set<std::string_view> suffixed;
  for (const VersionedDefinition& definition : linker.versioned_definitions)
    suffixed.insert(VersionedName(definition.symbol->name()).name);
  for (const std::string& name : patterns.global_names())
    if (!linker.symbol_named(name).defined_here() && !suffixed.contains(name))
      linker.report(
          fmt::format("undefined symbol: {}\n  a version script names it\n  define it, or remove "
                      "it from the script",
                      demangled(name)));
}

bool is_preemptible(const Linker& linker, const Symbol& symbol) {
  if (!linker.binds_at_run_time() || symbol.visibility != STV_DEFAULT) return false;
  if (symbol.from_library()) return true;
  // As in GNU ld, what an executable at a fixed address was allowed to leave undefined is zero.
  if (!symbol.defined() && symbol.strong_reference)
    return linker.position_independent() || linker.request.export_all;
  if (!symbol.defined()) return linker.request.dynamic_undefined_weak.value_or(true);
  if (!linker.shared() || !symbol.exported) return false;
  // A process has one copy of a unique symbol, such as an inline function's static variable.
  if (symbol.listed || symbol.binding == STB_GNU_UNIQUE) return true;
  const Symbolic symbolic = linker.request.symbolic;
  if (symbolic == Symbolic::functions)
    return symbol.type != STT_FUNC && symbol.type != STT_GNU_IFUNC;
  return symbolic == Symbolic::none &&
         std::ranges::none_of(linker.request.dynamic_lists, &ExportScript::binds_others) &&
         !linker.request.list_variables;
}

}  // namespace

void decide_binding(const Linker& linker, Symbol& symbol) {
  const LinkRequest& request = linker.request;
  const bool export_all = linker.shared() || request.export_all;
  symbol.exported = linker.binds_at_run_time() && symbol.defined_here() && !symbol.hidden() &&
                    symbol.version != VER_NDX_LOCAL &&
                    (export_all || symbol.in_library || symbol.listed);
  symbol.preemptible = is_preemptible(linker, symbol);
  // Even without a relocation: `ldd -r` and packaging tools go by what is listed.
  symbol.imported = symbol.preemptible && symbol.strong_reference && !symbol.defined_here() &&
                    !request.gc_sections && (symbol.defined() || linker.shared());
}

bool is_excluded(const Linker& linker, const Symbol& symbol) {
  if (symbol.excluded) return true;
  const std::vector<std::string>& excluded = linker.request.excluded_archives;
  if (excluded.empty() || symbol.file == nullptr || !symbol.file->from_archive) return false;
  const std::string archive = name_of(symbol.file->input->path);
  return std::any_of(excluded.begin(), excluded.end(), [&](const std::string& name) {
    return name == "ALL" || name == archive || name + ".a" == archive;
  });
}

// How a relocation is resolved depends on whether ld.so can see its symbol, and may bind it to
// another file's definition. This decides both for each symbol, from its visibility, the version
// scripts and the dynamic lists, and gives each export its version.
void choose_exports(Linker& linker) {
  const ExportRules rules(linker);
  const LinkRequest& request = linker.request;
  linker.versions = rules.versions;
  if (request.soname_as_version)
    linker.versions.push_back({request.soname.empty() ? name_of(request.output) : request.soname});
  linker.for_each_symbol([&](Symbol& symbol) {
    if (!symbol.defined_here() || symbol.hidden()) return decide_binding(linker, symbol);
    symbol.version = is_excluded(linker, symbol)
                         ? VER_NDX_LOCAL
                         : rules.versioned.match(symbol.name()).value_or(VER_NDX_GLOBAL);
    if (request.soname_as_version && symbol.version == VER_NDX_GLOBAL)
      symbol.version = linker.versions.size() + 1;
    symbol.listed = (request.list_variables && symbol.type == STT_OBJECT) ||
                    rules.listed.match(symbol.name()).value_or(VER_NDX_LOCAL) != VER_NDX_LOCAL;
    decide_binding(linker, symbol);
  });
  apply_symbol_versions(linker, rules.versioned);
  define_version_symbols(linker);
  if (!request.allow_undefined_version) check_versioned_names(linker, rules.versioned);
  if (!linker.versioned_definitions.empty() || !linker.versions.empty())
    linker.for_each_symbol([&](Symbol& symbol) { decide_binding(linker, symbol); });
}

}  // namespace omos::linker
