// The skip-empty pass. The compiler's start files give every library a constructor and a destructor
// that usually do nothing, but calling them faults in a page of its code and one of its data. This
// pass takes such routines off ld.so's lists, so a library that is never called costs no fault. It
// recognises them by their instructions, so it runs before calls are rewritten.
#include "server/passes/skip_empty.h"

#include <algorithm>

#include "server/arch/start_code.h"
#include "server/image/routines.h"
#include "server/passes/stages.h"

namespace omos {
namespace {

// __cxa_finalize runs and forgets the handlers that a library registered through one of these.
bool may_register_handlers(const ElfModule& module) {
  return std::ranges::any_of(module.symbols(), [](const DynamicSymbol& symbol) {
    return std::ranges::any_of(
        std::array{"atexit", "at_quick_exit", "atfork"},
        [&](const char* part) { return symbol.name.find(part) != std::string::npos; });
  });
}

bool has_no_effect(const Image& image, const ImageModule& module, Address routine,
                   Address finalize) {
  const Bytes memory = image.bytes(module.span.start, module.span.size());
  return has_no_effect(
      *module.original_elf(), memory, routine - module.span.start, [&](uint64_t slot) {
        if (!lies_in(memory, slot, 8)) return SlotContent::other;
        const Address callee{load<uint64_t>(memory, slot)};
        if (callee == Address{}) return SlotContent::null;
        return callee == finalize ? SlotContent::libc_finalize : SlotContent::other;
      });
}

}  // namespace

bool has_no_effect(const ElfModule& module, Bytes memory, uint64_t routine,
                   const std::function<SlotContent(uint64_t slot)>& content_of) {
  using Kind = arch::CrtEffect::Kind;
  const auto effect = arch::effect_of_crt_routine(memory, routine);
  if (!effect) return false;
  if (effect->kind == Kind::none) return true;
  const SlotContent callee = content_of(effect->slot);
  return callee == SlotContent::null ||
         (effect->kind == Kind::calls_finalize && callee == SlotContent::libc_finalize &&
          !may_register_handlers(module));
}

void skip_empty_routines(const ImageStage& stage) {
  Image& image = stage.image;
  const ImageModule* libc = image.libc();
  const Address finalize = libc != nullptr ? libc->address_of("__cxa_finalize") : Address{};
  for (ImageModule& module : image.modules) {
    if (&module == &image.executable() || module.is_interpreter ||
        !module.passes.has(Pass::skip_empty))
      continue;
    if (module.entry_pointers == Address{}) {
      module.leave_out(Pass::skip_empty, "its link map has an unknown layout");
      continue;
    }
    for (const int64_t tag : {DT_INIT, DT_INIT_ARRAY, DT_FINI, DT_FINI_ARRAY}) {
      const std::vector<Address> routines = routines_of(image, module, tag);
      const auto is_idle = [&](Address routine) {
        return has_no_effect(image, module, routine, finalize);
      };
      if (routines.empty() || !std::ranges::all_of(routines, is_idle)) continue;
      drop_routines(image, module, tag);
      module.counts["routines_skipped"] += routines.size();
    }
  }
}

}  // namespace omos
