// What nearly every file of the linker includes, parsed once. No source includes this.
#include <algorithm>
#include <array>
#include <unordered_set>

#include "server/link/state.h"
