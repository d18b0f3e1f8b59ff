// Reads version scripts and dynamic lists, and matches names against them.
#include <algorithm>
#include <set>

#include "base/text.h"
#include "server/link/exports.h"
#include "server/link/script/reader.h"

namespace omos::linker {
namespace {

// Reads from after an opening brace to after the closing one.
void read_patterns(ScriptReader& reader, Patterns& patterns, Patterns::Listing listing, bool cxx,
                   bool nested) {
  while (!reader.accept("}")) {
    if (reader.accept(";")) continue;
    const bool quoted = reader.peek().starts_with('"');
    const std::string word = reader.word();
    if (!nested && (word == "global" || word == "local") && reader.accept(":")) {
      listing.local = word == "local";
    } else if (!nested && word == "extern" && reader.peek().starts_with('"')) {
      if (reader.peek() != "\"C\"" && reader.peek() != "\"C++\"")
        reader.complain(fmt::format("language {} is not supported", reader.peek()));
      const bool is_cxx = reader.word() == "C++";
      reader.expect("{");
      read_patterns(reader, patterns, listing, is_cxx, true);
    } else {
      if (!patterns.add(word, listing, cxx, quoted))
        reader.complain(fmt::format("`{}` is global in one version and local in another", word));
      if (reader.peek() != "}") reader.expect(";");
    }
  }
}

}  // namespace

bool Patterns::add(const std::string& pattern, Listing listing, bool cxx, bool literal) {
  has_cxx_ |= cxx;
  const std::string_view text = texts_.emplace_back(pattern);
  const bool is_glob = !literal && pattern.find_first_of("*?[") != std::string::npos;
  if (is_glob) globs_.push_back({text, listing, cxx});
  if (is_glob && cxx) return true;
  std::vector<Listing>& known = (is_glob ? glob_texts_ : cxx ? exact_cxx_ : exact_)[text];
  known.push_back(listing);
  return std::ranges::none_of(known, [&](Listing other) {
    return other.node != listing.node && other.local != listing.local;
  });
}

std::optional<uint16_t> Patterns::match(std::string_view symbol,
                                        std::optional<uint16_t> node) const {
  if (texts_.empty()) return std::nullopt;
  std::optional<uint16_t> best;
  int best_weight = -1;
  const auto consider = [&](Listing listing, int exactness, bool wins_ties, const auto& holds) {
    const int weight = node ? (listing.local ? 0 : 1) : exactness * 2 + (listing.local ? 0 : 1);
    if (listing.node != node.value_or(listing.node) || weight < best_weight + (wins_ties ? 0 : 1) ||
        !holds())
      return;
    best = listing.version();
    best_weight = weight;
  };
  const std::string source_name = has_cxx_ ? demangled(symbol) : "";
  for (const auto& [table, name] :
       {std::pair(&exact_, symbol), std::pair(&exact_cxx_, std::string_view(source_name))})
    if (const auto found = table->find(name); found != table->end())
      for (const Listing listing : found->second) consider(listing, 2, false, [] { return true; });
  for (const Glob& glob : globs_)
    consider(glob.listing, glob.pattern == "*" ? 0 : 1, true,
             [&] { return glob_matches(glob.pattern, glob.cxx ? source_name : symbol); });
  return best;
}

bool Patterns::names_exactly(std::string_view symbol, uint16_t node) const {
  const auto found = exact_.find(symbol);
  return found != exact_.end() && std::ranges::count(found->second, node, &Listing::version) != 0;
}

std::vector<std::string> Patterns::global_names() const {
  std::vector<std::string> names;
  for (const auto& [name, listings] : exact_)
    if (!std::ranges::all_of(listings, &Listing::local)) names.emplace_back(name);
  std::sort(names.begin(), names.end());
  return names;
}

ExportRules::ExportRules(Linker& linker) {
  const auto open = [&](const ExportScript& script) {
    ScriptReader reader(
        script.text ? std::string_view(*script.text) : text_of(linker.map(script.path)),
        script.path, Words::versions, script.first_line);
    if (reader.at_end())
      reader.complain("the list of symbols is empty; write `{ };` if that is meant");
    return reader;
  };
  std::set<std::string, std::less<>> defined;
  const auto is_defined = [&](std::string_view name) { return defined.contains(name); };
  bool has_anonymous_node = false;
  for (const ExportScript& script : linker.request.version_scripts) {
    ScriptReader reader = open(script);
    while (!reader.at_end()) {
      const bool named = reader.peek() != "{";
      if (has_anonymous_node || (!named && !versions.empty()))
        reader.complain("a node without a name must be the only one");
      has_anonymous_node = !named;
      if (named && is_defined(reader.peek()))
        reader.complain(fmt::format("version {} is defined twice", reader.peek()));
      if (named) defined.insert(versions.emplace_back(DefinedVersion{reader.word()}).name);
      if (versions.size() + 2 >= hidden_version) reader.complain("too many versions");
      reader.expect("{");
      read_patterns(reader, versioned, {static_cast<uint16_t>(versions.size() + 1)}, false, false);
      while (named && reader.peek() != ";") {
        if (!reader.at_end() && !is_defined(reader.peek()))
          reader.complain(
              fmt::format("expected `;` or an earlier version, found `{}`", reader.peek()));
        versions.back().parents.push_back(reader.word());
      }
      reader.expect(";");
    }
  }
  for (const ExportScript& script : linker.request.dynamic_lists) {
    ScriptReader reader = open(script);
    while (!reader.at_end()) {
      reader.expect("{");
      read_patterns(reader, listed, {VER_NDX_GLOBAL}, false, false);
      reader.accept(";");
    }
  }
  for (const std::string& pattern : linker.request.exported)
    listed.add(pattern, {VER_NDX_GLOBAL}, false, false);
}

}  // namespace omos::linker
