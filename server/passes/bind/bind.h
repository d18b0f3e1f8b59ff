// Binds an image's symbols: checks ld.so's work slot by slot, and does what it left for later.
#pragma once

#include "server/arch/relocations.h"
#include "server/elf/symbol_lookup.h"
#include "server/image/image.h"

namespace omos {

// Predicts every symbolic relocation, and throws Error if the captured memory disagrees. Fills lazy
// PLT slots, but for those that nothing defines yet and IFUNCs outside glibc. PLT slots that would
// point into the vDSO get a trampoline in the patch area, so that the loader need not repair them.
void bind_image(Image& image);

SymbolUse use_of(arch::RelocationKind kind);

// Whether a JUMP_SLOT, given by its address in the module's file, still leads to ld.so's resolver.
bool is_still_lazy(const Image& image, const ImageModule& module, uint64_t slot);

}  // namespace omos
