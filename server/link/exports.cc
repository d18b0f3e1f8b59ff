// Applies version scripts and dynamic lists, and decides what is exported and what ld.so binds.
#include "server/link/exports.h"

#include <fnmatch.h>

#include <algorithm>
#include <unordered_set>

#include "base/text.h"
#include "server/link/passes.h"
#include "server/link/resolve.h"
#include "server/link/script.h"

namespace omos::linker {
namespace {

constexpr std::string_view version_punctuation = "{};:";

// Reads from after an opening brace to after the closing one.
void read_patterns(ScriptReader& reader, Patterns& patterns, uint16_t version, bool cxx,
                   bool nested) {
  uint16_t current = version;
  while (!reader.accept("}")) {
    if (reader.accept(";")) continue;
    const bool quoted = reader.peek().starts_with('"');
    const std::string word = reader.word();
    if (!nested && (word == "global" || word == "local") && reader.accept(":")) {
      current = word == "local" ? VER_NDX_LOCAL : version;
    } else if (!nested && word == "extern" && reader.peek().starts_with('"')) {
      const bool is_cxx = reader.word() == "C++";
      reader.expect("{");
      read_patterns(reader, patterns, current, is_cxx, true);
    } else {
      patterns.add(word, current, cxx, quoted);
      if (reader.peek() != "}") reader.expect(";");
    }
  }
}

void apply_symbol_versions(Linker& linker) {
  // `.symver f, f@V` leaves a plain f behind, which must not become the default version.
  for (const VersionedDefinition& definition : linker.versioned_definitions) {
    const Symbol& symbol = *definition.symbol;
    Symbol* plain = linker.symbols.find(VersionedName(symbol.name()).name);
    if (!definition.is_default && plain != nullptr && plain->section == symbol.section &&
        plain->value == symbol.value && plain->defined_here())
      plain->version = VER_NDX_LOCAL;
  }
  for (const VersionedDefinition& definition : linker.versioned_definitions) {
    Symbol& symbol = *definition.symbol;
    if (symbol.file != definition.file || symbol.index != definition.index) continue;
    auto known = std::find_if(
        linker.versions.begin(), linker.versions.end(),
        [&](const DefinedVersion& version) { return version.name == definition.version; });
    if (known == linker.versions.end()) {
      if (linker.shared()) {
        linker.report(fmt::format(
            "{}: symbol {} has version {}, which is not defined\n  add it to a version script",
            definition.file->name, symbol.display_name(), definition.version));
        continue;
      }
      known = linker.versions.insert(known, {std::string(definition.version)});
    }
    symbol.version =
        (known - linker.versions.begin() + 2) | (definition.is_default ? 0 : hidden_version);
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
  if (!symbol.defined_here())
    return symbol.defined() || symbol.strong_reference || linker.request.dynamic_undefined_weak;
  if (!linker.shared() || !symbol.exported) return false;
  if (symbol.listed) return true;
  const Symbolic symbolic = linker.request.symbolic;
  if (symbolic == Symbolic::functions)
    return symbol.type != STT_FUNC && symbol.type != STT_GNU_IFUNC;
  return symbolic == Symbolic::none &&
         std::ranges::none_of(linker.request.dynamic_lists, &ExportScript::binds_others) &&
         !linker.request.list_variables;
}

}  // namespace

void Patterns::add(const std::string& pattern, uint16_t version, bool cxx, bool literal) {
  has_cxx_ |= cxx;
  if (literal || pattern.find_first_of("*?[") == std::string::npos) {
    uint16_t& known = (cxx ? exact_cxx_ : exact_)[pattern];
    if (known == VER_NDX_LOCAL) known = version;
    return;
  }
  const int priority = (pattern == "*" ? 0 : 2) + (version == VER_NDX_LOCAL ? 0 : 1);
  const auto place = std::find_if(globs_.begin(), globs_.end(),
                                  [&](const Glob& glob) { return glob.priority <= priority; });
  globs_.insert(place, {pattern, version, cxx, priority});
}

std::optional<uint16_t> Patterns::match(std::string_view symbol) const {
  if (exact_.empty() && exact_cxx_.empty() && globs_.empty()) return std::nullopt;
  const std::string name(symbol);
  if (const auto found = exact_.find(name); found != exact_.end()) return found->second;
  const std::string source_name = has_cxx_ ? demangled(name) : "";
  if (const auto found = exact_cxx_.find(source_name); found != exact_cxx_.end())
    return found->second;
  for (const Glob& glob : globs_)
    if (::fnmatch(glob.pattern.c_str(), (glob.cxx ? source_name : name).c_str(), 0) == 0)
      return glob.version;
  return std::nullopt;
}

std::vector<std::string> Patterns::global_names() const {
  std::vector<std::string> names;
  for (const auto& [name, version] : exact_)
    if (version != VER_NDX_LOCAL) names.push_back(name);
  std::sort(names.begin(), names.end());
  return names;
}

ExportRules::ExportRules(Linker& linker) {
  const auto open = [&](const ExportScript& script) {
    return ScriptReader(
        script.text ? std::string_view(*script.text) : text_of(linker.map(script.path)),
        script.path, version_punctuation);
  };
  for (const ExportScript& script : linker.request.version_scripts) {
    ScriptReader reader = open(script);
    while (!reader.at_end()) {
      const bool named = reader.peek() != "{";
      if (named) versions.push_back({reader.word()});
      if (versions.size() + 2 >= hidden_version) reader.complain("too many versions");
      reader.expect("{");
      read_patterns(reader, versioned, named ? versions.size() + 1 : VER_NDX_GLOBAL, false, false);
      while (named && reader.peek() != ";") versions.back().parents.push_back(reader.word());
      reader.expect(";");
    }
  }
  for (const ExportScript& script : linker.request.dynamic_lists) {
    ScriptReader reader = open(script);
    while (!reader.at_end()) {
      reader.expect("{");
      read_patterns(reader, listed, VER_NDX_GLOBAL, false, false);
      reader.accept(";");
    }
  }
  for (const std::string& pattern : linker.request.exported)
    listed.add(pattern, VER_NDX_GLOBAL, false, false);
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
  linker.symbols.for_each([&](Symbol& symbol) {
    if (!symbol.defined_here() || symbol.hidden()) return;
    symbol.version = is_excluded(linker, symbol)
                         ? VER_NDX_LOCAL
                         : rules.versioned.match(symbol.name()).value_or(VER_NDX_GLOBAL);
    if (request.soname_as_version && symbol.version == VER_NDX_GLOBAL)
      symbol.version = linker.versions.size() + 1;
    symbol.listed = (request.list_variables && symbol.type == STT_OBJECT) ||
                    rules.listed.match(symbol.name()).value_or(VER_NDX_LOCAL) != VER_NDX_LOCAL;
  });
  apply_symbol_versions(linker);
  if (!request.allow_undefined_version) check_versioned_names(linker, rules.versioned);
  const bool export_all = linker.shared() || request.export_all;
  linker.symbols.for_each([&](Symbol& symbol) {
    symbol.exported = linker.binds_at_run_time() && symbol.defined_here() && !symbol.hidden() &&
                      symbol.version != VER_NDX_LOCAL &&
                      (export_all || symbol.in_library || symbol.listed);
    symbol.preemptible = is_preemptible(linker, symbol);
  });
}

}  // namespace omos::linker
