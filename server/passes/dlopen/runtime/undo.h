// Takes direct calls back, when a library arrives that may patch GOT slots. Other threads may be
// running that code, so whole pages are swapped for ones that differ only in those instructions.
#pragma once

#include "server/passes/dlopen/runtime/state.h"

namespace omos::dlopen_hooks {

// For a plugin that ld.so has mapped and not yet relocated.
bool may_patch_slots(const Plugin& plugin, const link_map& map);

void undo_direct_calls(const State& state, Plugin& plugin);
// Those of the image and of every plugin.
void undo_all_direct_calls(State& state);

}  // namespace omos::dlopen_hooks
