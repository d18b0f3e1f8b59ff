// Symbol lookup by the rules of glibc's ld.so, over the modules that a program starts with.
#pragma once

#include <optional>
#include <vector>

#include "server/elf/elf_module.h"

namespace omos {

struct Definition {
  size_t module = 0;  // its position in the scope
  DynamicSymbol symbol;
};

// What a relocation wants of a definition.
enum class Use {
  address,  // takes a non-PIE executable's PLT entry as the function's one address
  itself,   // a call or a thread-local variable: only a real definition will do
  copy,     // the original that the executable's own definition is a copy of
};

class Scope {
 public:
  // The executable, then the libraries in search order. They must outlive the scope.
  explicit Scope(std::vector<const ElfModule*> modules) : modules_(std::move(modules)) {}

  // What `reference`, a symbol of module `from`, binds to; nothing if it is undefined.
  std::optional<Definition> look_up(size_t from, const DynamicSymbol& reference, Use use) const;
  // A process has one STB_GNU_UNIQUE symbol of a name: whichever of these was looked up first.
  std::vector<Definition> unique_definitions(const std::string& name) const;

 private:
  std::optional<Definition> find_in(size_t module, const DynamicSymbol& reference,
                                    bool exact_version, Use use) const;
  std::optional<Definition> search(size_t from, const DynamicSymbol& reference, Use use) const;

  std::vector<const ElfModule*> modules_;
};

}  // namespace omos
