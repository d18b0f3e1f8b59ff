// The value of each dynamic relocation. S is the symbol's address, A the addend and P the
// address of the place.
#include "server/passes/bind/verify.h"

#include <algorithm>

#include "server/arch/relocations.h"

namespace omos {
namespace {

using arch::RelocationKind;

bool is_part_of_glibc(const ElfModule& module) {
  return std::ranges::any_of(module.versions(), [](const SymbolVersion& version) {
    return version.file.empty() && version.name.starts_with("GLIBC_");
  });
}

// A module has one value, and no two modules have the same.
bool agrees_with_earlier(std::map<size_t, uint64_t>& values, size_t module, uint64_t value) {
  if (const auto known = values.find(module); known != values.end()) return known->second == value;
  if (std::ranges::any_of(values, [&](const auto& other) { return other.second == value; }))
    return false;
  values[module] = value;
  return true;
}

}  // namespace

// Any library may define a GLIBC_ version, as interposers and libxcrypt do.
bool has_resolvers_of_glibc(const ElfModule& module) {
  const std::string& name = module.soname();
  return (name == "libc.so.6" || name == "libm.so.6" || name == "libmvec.so.1") &&
         is_part_of_glibc(module);
}

std::optional<Address> BindingVerifier::address_of(const FoundDefinition& definition) {
  const ImageModule& module = image_.modules[definition.module];
  const DynamicSymbol& symbol = definition.symbol;
  const Address address = (symbol.section == SHN_ABS ? Address{} : module.base) + symbol.value;
  if (symbol.type != STT_GNU_IFUNC || !symbol.is_defined()) return address;
  if (!has_resolvers_of_glibc(*module.elf)) return std::nullopt;
  if (!implementations_.contains(address))
    implementations_.emplace(address, image_.resolve_ifunc(address));
  return implementations_[address];
}

bool BindingVerifier::copy_agrees(Address copy, const DynamicSymbol& reference,
                                  const FoundDefinition& original) const {
  const ImageModule& module = image_.modules[original.module];
  const uint64_t size = std::min(reference.size, original.symbol.size);
  // glibc sets some of its own variables after they are copied and before the capture.
  if (size == 0 || is_part_of_glibc(*module.elf) || image_.has_fixups({copy, copy + size}))
    return true;
  return std::ranges::equal(image_.bytes(copy, size),
                            image_.bytes(module.base + original.symbol.value, size));
}

bool BindingVerifier::agrees(size_t from, const Elf64_Rela& relocation,
                             const DynamicSymbol& reference,
                             const std::optional<FoundDefinition>& definition) {
  if (!definition && reference.binding != STB_WEAK) return false;
  const Address place = image_.modules[from].base + relocation.r_offset;
  const uint64_t addend = relocation.r_addend;
  const auto holds = [&](uint64_t value) {
    if (arch::relocation_size(relocation) == sizeof(uint64_t)) return image_.word(place) == value;
    return load<uint32_t>(image_.bytes(place, 4)) == static_cast<uint32_t>(value);
  };
  const auto tls_offset_agrees = [&](Address word) {  // S + A + the block's offset
    return !definition ||
           agrees_with_earlier(tls_block_offsets_, definition->module,
                               definition->symbol.value + addend - image_.word(word));
  };

  const auto kind = arch::relocation_kind(relocation);
  switch (kind) {
    case RelocationKind::copy:
      return !definition || copy_agrees(place, reference, *definition);
    case RelocationKind::symbol_size:
      return !definition || holds(definition->symbol.size + addend);
    case RelocationKind::tls_module:
      return !definition ||
             agrees_with_earlier(tls_module_ids_, definition->module, image_.word(place));
    case RelocationKind::tls_block_offset:
      return !definition || holds(definition->symbol.value + addend);
    case RelocationKind::tls_thread_offset:
      return tls_offset_agrees(place);
    case RelocationKind::tls_descriptor:
      return tls_offset_agrees(place + 8);  // a function, then its argument
    default:
      break;
  }

  const std::optional<Address> symbol = definition ? address_of(*definition) : Address{};
  if (!symbol) return true;
  if (image_.has_fixups({place, place + 1})) return image_.vdso.contains(*symbol);
  switch (kind) {
    case RelocationKind::got_slot:
    case RelocationKind::plt_slot:
      return holds(symbol->value);
    case RelocationKind::pointer:
    case RelocationKind::narrow_address:
      return holds(symbol->value + addend);
    case RelocationKind::distance:
      return holds(symbol->value + addend - place.value);
    default:
      fail("{}: unsupported relocation type {}", image_.modules[from].path,
           ELF64_R_TYPE(relocation.r_info));
  }
}

}  // namespace omos
