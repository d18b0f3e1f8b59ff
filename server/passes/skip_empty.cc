// The skip-empty pass. The compiler's start files give every library a constructor and a destructor
// that usually do nothing, but calling them faults in a page of its code and one of its data. This
// pass takes such routines off ld.so's lists, so a library that is never called costs no fault. It
// recognises them by their instructions, so it runs before calls are rewritten.
#include <algorithm>

#include "server/arch/start_code.h"
#include "server/image/routines.h"
#include "server/passes/stages.h"

namespace omos {
namespace {

// __cxa_finalize runs and forgets the handlers that a library registered through one of these.
bool may_register_handlers(const ImageModule& module) {
  const auto original = module.original_elf();
  return std::ranges::any_of(original->symbols(), [](const DynamicSymbol& symbol) {
    return std::ranges::any_of(
        std::array{"atexit", "at_quick_exit", "atfork"},
        [&](const char* part) { return symbol.name.find(part) != std::string::npos; });
  });
}

bool has_no_effect(const Image& image, const ImageModule& module, Address routine,
                   Address finalize) {
  using Kind = arch::CrtEffect::Kind;
  const Bytes memory = image.bytes(module.span.start, module.span.size());
  const auto effect = arch::effect_of_crt_routine(memory, routine - module.span.start);
  if (!effect) return false;
  if (effect->kind == Kind::none) return true;
  if (effect->slot > memory.size() - 8) return false;
  const Address callee{load<uint64_t>(memory, effect->slot)};
  return callee == Address{} || (effect->kind == Kind::calls_finalize && callee == finalize &&
                                 !may_register_handlers(module));
}

}  // namespace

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
