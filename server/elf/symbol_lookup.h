// Symbol lookup by the rules of glibc's ld.so: which version of a name a reference takes within one
// file, and which file it binds to among those that a program starts with.
#pragma once

#include <optional>
#include <vector>

#include "server/elf/elf_module.h"

namespace omos {

struct WantedVersion {
  std::string_view name;  // empty for a reference without a version
  bool exact = false;     // a definition without a version will not do
  // Without a name, dlsym and the linker take the default version. A relocation takes the oldest,
  // because it was linked before the library had versions.
  bool newest = false;
};

// Chooses among one file's definitions of a name, which the caller numbers as it likes.
class VersionChoice {
 public:
  explicit VersionChoice(WantedVersion wanted) : wanted_(wanted) {}

  // Returns whether the choice is made, so that no further candidate may be offered.
  bool offer(size_t candidate, std::string_view version, uint16_t index, bool hidden) {
    // Indices 0 and 1 mean no version, and 2 is the file's oldest.
    const bool fits = wanted_.name.empty() ? index <= (wanted_.newest ? 1 : 2)
                                           : version == wanted_.name ||
                                                 (version.empty() && !hidden && !wanted_.exact);
    if (fits) {
      chosen_ = candidate;
    } else if (wanted_.name.empty() && !hidden) {
      // Failing that, the default version serves, if there is only one.
      chosen_.reset();
      if (++default_count_ == 1) chosen_ = candidate;
    }
    return fits;
  }
  std::optional<size_t> chosen() const { return chosen_; }

 private:
  WantedVersion wanted_;
  std::optional<size_t> chosen_;
  size_t default_count_ = 0;
};

struct FoundDefinition {
  size_t module = 0;  // its position in the scope
  DynamicSymbol symbol;
};

// What a relocation wants of a definition.
enum class SymbolUse {
  address,  // takes a non-PIE executable's PLT entry as the function's one address
  itself,   // a call or a thread-local variable: only a real definition will do
  copy,     // the original that the executable's own definition is a copy of
};

// By DT_SYMBOLIC, which RTLD_DEEPBIND overrides.
bool searches_itself_first(const ElfModule& module);
enum class OwnScopes { searched, ignored };

class LookupScope {
 public:
  // The executable, then the libraries in search order. They must outlive the scope.
  explicit LookupScope(std::vector<const ElfModule*> modules,
                       OwnScopes own_scopes = OwnScopes::searched);

  // What `reference`, a symbol of module `from`, binds to; nothing if it is undefined.
  std::optional<FoundDefinition> look_up(size_t from, const DynamicSymbol& reference,
                                         SymbolUse use) const;
  // A process has one STB_GNU_UNIQUE symbol of a name: whichever of these was looked up first.
  std::vector<FoundDefinition> unique_definitions(const std::string& name) const;

 private:
  std::optional<FoundDefinition> find_in(size_t module, const DynamicSymbol& reference,
                                         bool exact_version, SymbolUse use) const;
  std::optional<FoundDefinition> search(size_t from, const DynamicSymbol& reference,
                                        SymbolUse use) const;

  std::vector<const ElfModule*> modules_;
  OwnScopes own_scopes_;
  std::vector<SymbolFilter> filters_;  // of each
};

}  // namespace omos
