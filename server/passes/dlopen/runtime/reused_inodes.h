// ld.so takes a file for a loaded library if their device and inode agree. Natively the mapping
// keeps a deleted library's inode from being reused, but an image maps a copy.
#pragma once

#include "server/passes/dlopen/runtime/state.h"

namespace omos::dlopen_hooks {

// If this open file has inherited the inode of one of the image's libraries, makes ld.so forget
// that the library had it.
void release_reused_inode(long descriptor, const struct stat& status);

}  // namespace omos::dlopen_hooks
