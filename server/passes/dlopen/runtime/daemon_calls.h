// The process's side of proto/plugin_requests.h.
#pragma once

#include "server/passes/dlopen/runtime/state.h"

namespace omos::dlopen_hooks {

// At the start, copies the variables that a new daemon would need. The program may change its own.
void keep_daemon_variables();

// Makes State::sets hold those with an opening that starts with this file, if the daemon has any.
void find_sets(State& state, uint64_t file);

// Negative unless the region is the very file that the daemon has checked.
long open_region(const HeldSet& set, uint32_t index);

// `report` is an OpeningReport with all that follows it.
void report_opening(State& state, Text report);

struct ViewAnswer {
  const char* problem = nullptr;  // if set, there is no view
  const char* path = nullptr;     // lasts until the next request
};
// Waits for the build, and starts a daemon if there is none.
ViewAnswer request_view(State& state, uint64_t file, const char* path);

}  // namespace omos::dlopen_hooks
