// The patterns of a request's version scripts and dynamic lists.
#pragma once

#include "server/link/state.h"

namespace omos::linker {

// The patterns of all the nodes of a version script. Nodes go by their versions' numbers.
class Patterns {
 public:
  struct Listing {
    uint16_t node;
    bool local;
    uint16_t version() const { return local ? VER_NDX_LOCAL : node; }
  };

  // False if another node has the same pattern, and there it is local and here not, or the reverse.
  bool add(const std::string& pattern, Listing listing, bool cxx, bool literal);
  // An exact name beats a glob, a glob beats `*`, and a global pattern beats a local one of its
  // kind. Of equal ones, the first name wins and the last glob. `node` limits the search to it, and
  // then any global pattern wins.
  std::optional<uint16_t> match(std::string_view symbol, std::optional<uint16_t> node = {}) const;
  bool names_exactly(std::string_view symbol, uint16_t node) const;
  std::vector<std::string> global_names() const;  // those given exactly, sorted

 private:
  using ByText = std::unordered_map<std::string_view, std::vector<Listing>>;
  struct Glob {
    std::string_view pattern;
    Listing listing;
    bool cxx;  // matched against the demangled name
  };
  std::deque<std::string> texts_;
  ByText exact_;
  ByText exact_cxx_;
  ByText glob_texts_;
  std::vector<Glob> globs_;
  bool has_cxx_ = false;
};

struct ExportRules {
  explicit ExportRules(Linker& linker);

  std::vector<DefinedVersion> versions;
  Patterns versioned;
  Patterns listed;
};

// Whether its definition comes from an archive that --exclude-libs names.
bool is_excluded(const Linker& linker, const Symbol& symbol);

// Sets `exported`, `preemptible` and `imported`, once the symbol has its version.
void decide_binding(const Linker& linker, Symbol& symbol);

}  // namespace omos::linker
