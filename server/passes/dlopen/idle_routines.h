// The skip-empty pass, for a plugin: which of its lists of routines ld.so need not call.
#pragma once

#include "server/passes/dlopen/prelink.h"

namespace omos {

// Sets PrelinkedWords::idle_tags, and the count for reports.
void find_idle_routines(const std::vector<ScopeModule>& scope, size_t plugin,
                        PrelinkedWords& words);

}  // namespace omos
