// Gives ld.so a view in the place of a plugin that an operator changes. ld.so keeps the name by
// which it opened the file, and with that the original's $ORIGIN.
#pragma once

#include "server/passes/dlopen/runtime/state.h"

namespace omos::dlopen_hooks {

// Opens a library for ld.so, and returns a descriptor or -errno. If it needs a view and gets none,
// this does not return: dlopen fails with the reason.
long open_library(const char* path);

}  // namespace omos::dlopen_hooks
