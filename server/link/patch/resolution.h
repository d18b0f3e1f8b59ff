// Gives the names of replaced objects the meaning that a new link would give them, or refuses.
#pragma once

#include <unordered_set>

#include "server/link/patch/patch.h"

namespace omos::linker {

// Which objects name each global symbol.
class Mentions {
 public:
  explicit Mentions(const Linker& linker);
  void add(const Replacement& replacement);

  // Calls `visit` with their numbers. An object stays listed when a patch takes the name out of it.
  template <typename Visit>
  void for_each_object(const Symbol& symbol, const Visit& visit) const {
    for (uint32_t at = symbol.first_mention; at != 0; at = links_[at].next)
      visit(links_[at].object);
  }

 private:
  struct Link {
    uint32_t object;
    uint32_t next;
  };
  void add(Symbol& symbol, uint32_t object);

  std::vector<Link> links_{1};
};

// The symbols that a patch changes, as they were before. Unless it is kept, they are put back.
class SymbolJournal {
 public:
  SymbolJournal() = default;
  SymbolJournal(const SymbolJournal&) = delete;
  SymbolJournal& operator=(const SymbolJournal&) = delete;
  ~SymbolJournal();

  Symbol& save(Symbol& symbol);
  void keep() { is_kept_ = true; }
  const std::vector<std::pair<Symbol*, Symbol>>& entries() const { return entries_; }

 private:
  std::vector<std::pair<Symbol*, Symbol>> entries_;
  std::unordered_set<const Symbol*> saved_;
  bool is_kept_ = false;
};

// Fills in the fresh objects' symbols, and chooses their groups. They are in the order of their
// turns.
void resolve_replacements(Linker& linker, const Mentions& mentions,
                          std::span<const Replacement> replacements, SymbolJournal& journal);

}  // namespace omos::linker
