// Follows ld.so's system calls on a plugin's file, and puts the plugin where its plan wants it.
// Each function makes the call, or an equivalent one, and returns the kernel's result.
#pragma once

#include "server/passes/dlopen/runtime/state.h"

namespace omos::dlopen_hooks {

// After ld.so has asked for the status of a descriptor.
void note_status(long descriptor, struct stat& status);

struct MapCall {
  uint64_t address;
  uint64_t size;
  int protection;
  int flags;
  int descriptor;
  uint64_t offset;

  long perform() const {
    return sys(SYS_mmap, address, size, protection, flags, descriptor, offset);
  }
};

long map(const MapCall& call);
long unmap(uint64_t address, uint64_t size);

}  // namespace omos::dlopen_hooks
