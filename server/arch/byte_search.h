// Searches for several short strings at once, about as fast as memory can be read.
#pragma once

#include <array>
#include <vector>

#include "base/bytes.h"

namespace omos::arch {

using Triple = std::array<char, 3>;
using Triples = std::array<Triple, 7>;

// The offsets at which one of them starts, in order.
std::vector<size_t> find_triples(Bytes bytes, const Triples& triples);

}  // namespace omos::arch
