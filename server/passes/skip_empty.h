// Tells the constructors and destructors of the toolchain's start files that do nothing.
#pragma once

#include <functional>

#include "server/elf/elf_module.h"

namespace omos {

// What a GOT slot holds that such a routine calls through.
enum class SlotContent { null, libc_finalize, other };

// `memory` is the module's, from its first page on. `routine` and each slot are offsets in it.
bool has_no_effect(const ElfModule& module, Bytes memory, uint64_t routine,
                   const std::function<SlotContent(uint64_t slot)>& content_of);

}  // namespace omos
