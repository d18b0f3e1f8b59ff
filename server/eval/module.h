// The one module type: files in search order, each with what operators did to its symbols.
//
// Every operator is a function on names. Freezing gives a binding a second, private name that no
// pattern matches, so nothing is resolved until the whole program is known.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/blueprint/graph.h"
#include "server/eval/unit.h"
#include "server/place/constraints.h"

namespace omos::modules {

struct Alias {
  std::string name;
  bool default_only = false;  // a copy: it has no version, and stands for the default one

  bool operator==(const Alias&) const = default;
};

// What has become of one of a file's symbols. A definition is also a reference to itself.
struct Binding {
  std::vector<Alias> names;  // under which its definition is visible
  std::string reference;     // what its uses ask for
  bool keeps_version = true;
  std::vector<const Node*> history;  // the operators that changed it

  bool shows(std::string_view name) const;
};

struct Part {
  std::shared_ptr<Unit> unit;
  std::map<std::string, Binding> changes;  // by the file's own names for its symbols
  const Node* origin = nullptr;  // that named it or what needs it; for a source, the source
  bool named = true;             // false if it is here because something needs it
  bool optional = false;         // a linker script's AS_NEEDED
  bool preloaded = false;
  bool lacks_needs = false;         // the libraries that it needs have not been looked for yet
  std::string replaces;             // the real path of the library that `within` put it in place of
  bool may_lack_a_library = false;  // `within` has replaced or removed one beside it
  std::set<std::string> specializations;
  std::set<size_t> plugin_passes;  // that apply to it, numbered in the order of their evaluation
  std::optional<Constraints> constraints;
  std::string initializers;  // if set, its constructors are reached only through this name
  bool monitored = false;
  std::shared_ptr<const RoutineOrder> routine_order;

  Binding binding(const std::string& symbol) const;
  Binding binding(size_t dynamic_symbol) const;
  void add_name(const std::string& symbol, const std::string& name);  // as copy-as does
  std::string label() const;                                          // for messages
};

struct RecipeStep;
using PluginRecipe = std::shared_ptr<const RecipeStep>;  // its last step: see plugin_recipe.h

struct Module {
  std::vector<Part> parts;
  PluginRecipe plugins;  // null unless the module holds a program, or was made from one

  const Part* find(const Unit& unit) const;
  const Part* executable() const;
  // With `which` as has_default, names that have only obsolete versions are left out.
  std::set<std::string> defined_names(bool SymbolFacts::* which = &SymbolFacts::defined) const;
};

// Merges any number of modules, at a cost that grows only with their parts.
class Merger {
 public:
  explicit Merger(Module first = {});
  // `merge` is the operator to blame for a conflict.
  void add(Module other, const Node& merge);
  Module finish() &&;

 private:
  using Place = std::list<Part>::iterator;

  void insert(Place before, Part part);
  bool has_stock_file(const Part& part) const;
  Place place_for(const Part& part, const Part* follower);

  std::list<Part> parts_;
  std::map<const Unit*, Place> places_;  // of all but objects, which may be there many times
  std::vector<Place> c_libraries_;
  const Part* executable_ = nullptr;
  PluginRecipe plugins_;
};

void merge_into(Module& module, Module other, const Node& merge);
void remove_definitions(Part& part, const std::set<std::string>& names, const Node& blame);
Module overridden(Module module, Module winner, const Node& override);

// The library of `replacement` that takes the place of `old` in `module`; null if there is none.
const Part* heir_of(const Part& old, const Module& replacement, const Module& module);

// Applies freeze, restrict, project, hide, show, copy-as or a rename. `number` makes its private
// names unique. Returns whether the pattern matched anything.
bool apply_operator(Module& module, const Node& node, size_t number);
// Whether the operator acts on the names that its pattern does not match.
inline bool is_complement(const Node& node) {
  return node.op == Op::project || node.op == Op::show;
}

void refuse_duplicates(const Module& module, const Location& where);
// ld.so prefers the executable and preloaded libraries whatever their strength, so this removes
// those of their definitions that must yield to an object's.
void yield_to_objects(Module& module, const Node& blame);

}  // namespace omos::modules
