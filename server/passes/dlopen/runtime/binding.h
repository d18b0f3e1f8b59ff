// Relocates a plugin from its plan, just before ld.so would.
//
// What a symbol binds to depends only on the files of the scope and their order, and here ld.so
// hands that very scope over. So RTLD_GLOBAL, RTLD_DEEPBIND, search paths and the order of opening
// need no imitation: if the scope is not the planned one, ld.so does all the work.
#pragma once

#include "server/passes/dlopen/runtime/state.h"

namespace omos::dlopen_hooks {

// `scope` ends with a null pointer.
void before_relocation(link_map& map, const ScopeList* const* scope, bool is_lazy);

}  // namespace omos::dlopen_hooks
