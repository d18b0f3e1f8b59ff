// Decides which of a library's four lists of routines hold only the start files' idle ones.
#include "server/passes/skip_empty/skip_empty.h"

#include <algorithm>

#include "server/arch/x86_64/crt_routines.h"
#include "server/image/routines.h"
#include "server/passes/pass_table.h"

namespace omos {
namespace {

constexpr const char* pass_name = "skip-empty";

// __cxa_finalize runs and forgets the handlers that a library registered through one of these.
bool may_register_handlers(const ImageModule& module) {
  const auto original = module.original_elf();
  return std::ranges::any_of(original->symbols(), [](const DynamicSymbol& symbol) {
    return std::ranges::any_of(
        std::array{"atexit", "at_quick_exit", "atfork"},
        [&](const char* part) { return symbol.name.find(part) != std::string::npos; });
  });
}

// Zero unless it is libc's own.
Address finalize_function(const Image& image) {
  for (const ImageModule& module : image.modules)
    if (module.elf->soname() == "libc.so.6") return module.address_of("__cxa_finalize");
  return {};
}

bool has_no_effect(const Image& image, const ImageModule& module, Address routine,
                   Address finalize) {
  using Kind = x86_64::CrtEffect::Kind;
  const Bytes memory = image.bytes(module.span.start, module.span.size());
  const auto effect = x86_64::effect_of_crt_routine(memory, routine - module.span.start);
  if (!effect) return false;
  if (effect->kind == Kind::none) return true;
  if (effect->slot > memory.size() - 8) return false;
  const Address callee{load<uint64_t>(memory, effect->slot)};
  return callee == Address{} || (effect->kind == Kind::calls_finalize && callee == finalize &&
                                 !may_register_handlers(module));
}

}  // namespace

void skip_empty_routines(Image& image) {
  find_entry_pointers(image);
  const Address finalize = finalize_function(image);
  for (ImageModule& module : std::span(image.modules).subspan(1)) {
    if (module.is_interpreter || !pass_is_on(pass_name, module.switches)) continue;
    if (module.entry_pointers == Address{}) {
      module.left_out[pass_name] = "its link map has an unknown layout";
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
