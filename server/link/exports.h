// The patterns of a request's version scripts and dynamic lists.
#pragma once

#include "server/link/state.h"

namespace omos::linker {

// Maps names to version numbers. An exact name beats a glob, a glob beats `*`, and a global
// pattern beats a local one of the same kind.
class Patterns {
 public:
  void add(const std::string& pattern, uint16_t version, bool cxx, bool literal);
  std::optional<uint16_t> match(std::string_view symbol) const;
  std::vector<std::string> global_names() const;  // those given exactly, sorted

 private:
  struct Glob {
    std::string pattern;
    uint16_t version;
    bool cxx;  // matched against the demangled name
    int priority;
  };
  std::unordered_map<std::string, uint16_t> exact_;
  std::unordered_map<std::string, uint16_t> exact_cxx_;
  std::vector<Glob> globs_;  // by falling priority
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

}  // namespace omos::linker
