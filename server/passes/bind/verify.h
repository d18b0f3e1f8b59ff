// Compares what ld.so wrote for a relocation with what a definition predicts.
#pragma once

#include <map>
#include <optional>

#include "server/elf/symbol_lookup.h"
#include "server/image/image.h"

namespace omos {

// Those look only at the processor and the vDSO, so it does not matter when they run.
bool has_resolvers_of_glibc(const ElfModule& module);

class BindingVerifier {
 public:
  explicit BindingVerifier(const Image& image) : image_(image) {}

  // Where calls to it go. Nothing for an IFUNC outside glibc: its resolver may read what a
  // constructor or the environment sets, so only ld.so may choose when it runs.
  std::optional<Address> address_of(const FoundDefinition& definition);

  // Whether the captured memory is what `relocation`, of module `from`, gives with `definition`.
  bool agrees(size_t from, const Elf64_Rela& relocation, const DynamicSymbol& reference,
              const std::optional<FoundDefinition>& definition);

 private:
  bool copy_agrees(Address copy, const DynamicSymbol& reference,
                   const FoundDefinition& original) const;

  const Image& image_;
  std::map<Address, Address> implementations_;  // by resolver
  // ld.so lays out thread-local storage. All relocations against one module must agree on it.
  std::map<size_t, uint64_t> tls_module_ids_;
  std::map<size_t, uint64_t> tls_block_offsets_;
};

}  // namespace omos
