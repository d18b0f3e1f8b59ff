// ld.so leaves a lazy PLT slot for the first call to fill, which costs each process a symbol lookup
// and a dirty page. This pass fills those slots in the image. To be sure that its lookup agrees
// with ld.so's, it also predicts every slot that ld.so did fill, and compares.
#include "server/passes/bind/bind.h"

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "server/arch/branches.h"
#include "server/arch/relocations.h"
#include "server/elf/symbol_lookup.h"
#include "server/image/refusal.h"
#include "server/passes/bind/verify.h"
#include "server/passes/stages.h"

namespace omos {
namespace {

using arch::RelocationKind;

bool is_symbolic(RelocationKind kind) {
  return kind != RelocationKind::none && kind != RelocationKind::relative &&
         kind != RelocationKind::ifunc;
}

LookupScope scope_of(const Image& image) {
  std::vector<const ElfModule*> modules;
  modules.reserve(image.modules.size());
  for (const ImageModule& module : image.modules) modules.push_back(module.elf.get());
  return LookupScope(std::move(modules));
}

class Binder {
 public:
  explicit Binder(Image& image) : image_(image), scope_(scope_of(image)), verifier_(image) {}

  void bind_module(size_t from) {
    ImageModule& module = image_.modules[from];
    // An auditor would see bindings happen, and could change them.
    if (module.elf->dynamic_value(DT_AUDIT) || module.elf->dynamic_value(DT_DEPAUDIT))
      fail("{}: it names an audit library", module.path);
    last_ = {};
    for (const auto& table : {module.elf->relocations(), module.elf->plt_relocations()})
      for (const Elf64_Rela& relocation : table)
        if (is_symbolic(arch::relocation_kind(relocation))) bind(from, relocation);
  }

 private:
  // Linkers sort relocations by symbol, so the last lookup often serves again.
  struct CachedLookup {
    uint64_t symbol_and_type = 0;
    DynamicSymbol reference;
    std::optional<FoundDefinition> definition;
  };

  void bind(size_t from, const Elf64_Rela& relocation) {
    ImageModule& module = image_.modules[from];
    const auto kind = arch::relocation_kind(relocation);
    if (last_.symbol_and_type != relocation.r_info) {
      last_ = {relocation.r_info, module.elf->symbol(ELF64_R_SYM(relocation.r_info))};
      last_.definition = scope_.look_up(from, last_.reference, use_of(kind));
    }
    const Address place = module.base + relocation.r_offset;
    if (kind == RelocationKind::plt_slot && is_still_lazy(image_, module, relocation.r_offset)) {
      ++module.counts[fill(place) ? "slots_filled" : "slots_lazy"];
      return;
    }
    verify(from, relocation);
    ++module.counts["slots_checked"];
    if (kind != RelocationKind::plt_slot) return;
    if (const auto fixup = image_.fixups.extract(place))
      image_.set_word(place, trampoline_for(fixup.mapped()).value);
  }

  void verify(size_t from, const Elf64_Rela& relocation) {
    const auto agrees = [&](const std::optional<FoundDefinition>& definition) {
      return verifier_.agrees(from, relocation, last_.reference, definition);
    };
    const std::optional<FoundDefinition>& definition = last_.definition;
    if (agrees(definition)) return;
    if (definition && definition->symbol.binding == STB_GNU_UNIQUE &&
        std::ranges::any_of(scope_.unique_definitions(last_.reference.name), agrees))
      return;
    refuse(
        Reason::unexplained,
        "{}: ld.so bound {} (relocation type {} at {:#x}) otherwise than predicted, which was {}",
        image_.modules[from].path, demangled(last_.reference.name), ELF64_R_TYPE(relocation.r_info),
        relocation.r_offset,
        definition ? "to " + image_.modules[definition->module].path : "undefined");
  }

  // A later dlopen only appends to the scope, so what is defined now would be found at any time.
  bool fill(Address slot) {
    if (!last_.definition || last_.definition->symbol.binding == STB_GNU_UNIQUE) return false;
    std::optional<Address> function = verifier_.address_of(*last_.definition);
    if (!function) return false;
    if (image_.vdso.contains(*function))
      function = trampoline_for({.addend = static_cast<int64_t>(*function - image_.vdso.start),
                                 .source = launch::Source::auxiliary_value,
                                 .size = 8,
                                 .index = AT_SYSINFO_EHDR});
    image_.set_word(slot, function->value);
    return true;
  }

  // Code that jumps to wherever `fixup` says in each process.
  Address trampoline_for(launch::Fixup fixup) {
    const auto [known, is_new] =
        trampolines_.try_emplace({fixup.source, fixup.index, fixup.addend});
    if (!is_new) return known->second;
    const Address slot = image_.allocate_data(8);
    const Address code = image_.allocate_code(arch::trampoline_size);
    arch::write_trampoline(image_.bytes(code, arch::trampoline_size), code.value, slot.value);
    fixup.address = slot.value;
    image_.fixups[slot] = fixup;
    return known->second = code;
  }

  Image& image_;
  LookupScope scope_;
  BindingVerifier verifier_;
  CachedLookup last_;
  std::map<std::tuple<launch::Source, uint16_t, int64_t>, Address> trampolines_;
};

}  // namespace

SymbolUse use_of(RelocationKind kind) {
  switch (kind) {
    case RelocationKind::copy:
      return SymbolUse::copy;
    case RelocationKind::plt_slot:
    case RelocationKind::tls_module:
    case RelocationKind::tls_block_offset:
    case RelocationKind::tls_thread_offset:
    case RelocationKind::tls_descriptor:
      return SymbolUse::itself;
    default:
      return SymbolUse::address;
  }
}

// For a lazy slot ld.so only adds the base to the address of the stub that the file holds.
bool is_still_lazy(const Image& image, const ImageModule& module, uint64_t slot) {
  const auto stub = load<uint64_t>(module.elf->bytes_at(slot, 8));
  return stub != 0 && !image.fixups.contains(module.base + slot) &&
         image.word(module.base + slot) == module.base.value + stub;
}

void bind_image(Image& image) {
  Binder binder(image);
  for (size_t module = 0; module < image.modules.size(); ++module) binder.bind_module(module);
}

void bind_image(const ImageStage& stage) { bind_image(stage.image); }

}  // namespace omos
