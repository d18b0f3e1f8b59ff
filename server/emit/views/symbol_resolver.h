// Finds the definition that each reference of a whole program means, and the one that ld.so would
// find under a given name.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "server/eval/private_names.h"

namespace omos::modules {

struct Definition {
  const Part* part = nullptr;
  std::string symbol;  // the file's own name for it
  size_t index = 0;    // among a stock file's dynamic symbols

  auto operator<=>(const Definition&) const = default;
};

// A stock definition that has lost its own name may stay in its file under that name all the same.
enum class KeptDefinition {
  none,
  shadowed,  // behind its replacement, for dlsym with RTLD_NEXT or the library's handle
  for_ld_so  // as a hidden version, because ld.so looks it up
};

class SymbolResolver {
 public:
  explicit SymbolResolver(const Module& module);

  // The executable, preloaded libraries, objects, then the rest.
  const std::vector<const Part*>& order() const { return order_; }

  // What the blueprint means by a stock file's dynamic symbol, or by a name.
  std::optional<Definition> target(const Part& part, size_t index) const;
  std::optional<Definition> target(const std::string& name) const;
  // What ld.so finds once the views are in place.
  std::optional<Definition> loaded(const std::string& name, const std::string& version) const;

  KeptDefinition kept_definition(const Part& part, size_t index) const;
  // The part that stands for a library that `part` needs; null if there is none.
  const Part* provider(const Part& part, const std::string& needed) const;
  // Whether an earlier library has the same soname.
  bool is_second_instance(const Part& part) const { return second_instances_.contains(&part); }

 private:
  struct Export {
    Definition definition;
    std::string version;
    uint16_t version_index = VER_NDX_GLOBAL;
    bool hidden = false;
    bool is_kept = false;
  };
  struct Query {
    std::string version;
    bool newest =
        false;  // as dlsym and the linker choose; an unversioned reference takes the oldest
    bool is_kept = false;
    const std::set<const Part*>* skipped = nullptr;
  };

  void add_exports(const Part& part);
  void add_kept_definitions(const Part& part);
  void find_other_instances();
  std::optional<Definition> look_up(const std::string& name, const Query& query) const;

  std::vector<const Part*> order_;
  std::unordered_map<std::string, std::vector<Export>> exports_;  // in search order
  std::map<std::pair<const Part*, size_t>, KeptDefinition> kept_definitions_;
  std::set<const Part*> second_instances_;
  // For each part, the libraries that have the soname of one that it needs, but are not that one.
  std::map<const Part*, std::set<const Part*>> other_instances_;
};

}  // namespace omos::modules
