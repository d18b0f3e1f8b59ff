// Takes direct calls back, when a library arrives that may patch GOT slots. Other threads may be
// running that code, so whole pages are swapped for ones that differ only in those instructions.
#pragma once

#include "server/passes/dlopen/runtime/state.h"

namespace omos::dlopen_hooks {

// The two signs of proto/slot_patchers.h, for a plugin that ld.so has mapped. The second is slow.
bool imports_as_patcher(const Plugin& plugin, const link_map& map);
bool names_own_maps(const Plugin& plugin, const link_map& map);

void undo_direct_calls(State& state, Plugin& plugin);
// Those of the image and of every plugin.
void undo_all_direct_calls(State& state);

}  // namespace omos::dlopen_hooks
