// The passes behind "monitor" and "reorder". Both run once sections are gathered.
#pragma once

#include <functional>

#include "server/link/state.h"

namespace omos::linker {

// Sends every use of a monitored input's functions through a stub that counts. The result writes
// the stubs, once addresses are assigned.
std::function<void()> monitor_routines(Linker& linker);

// Moves the sections of the recorded routines, and of the data that they name, to the front.
void order_routines(Linker& linker);

}  // namespace omos::linker
