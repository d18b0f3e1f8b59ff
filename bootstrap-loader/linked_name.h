// The name that a program gets when its wrapper is reached through a link of another name.
#pragma once

#include "bootstrap-loader/process.h"

namespace omos::bare {

// `called` is the path that led to the wrapper of `executable`, which calls that `name`. Returns a
// path that ends in the link's name, or null if no link of another name is involved.
//
// xz acts on the last part of argv[0], and gcc and cmake look for their files beside the real file
// that it leads to. So the path is a link of that name to the executable itself.
const char* linked_name(const Process& process, const char* called, const char* executable,
                        Text name);

}  // namespace omos::bare
