// Which root folder this process has.
#pragma once

#include "proto/user_paths.h"

namespace omos::bare {

inline launch::RootIdentity root_identity() { return root_identity(LibcCaller()); }

}  // namespace omos::bare
