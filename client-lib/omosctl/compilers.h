// Compilers and their caches. ccache and sccache know a compiler by the file that they execute: by
// its size and time, or by its content. An upgrade leaves a wrapper as it was, and a hit runs
// nothing that could notice, so behind a wrapper they go on returning the old compiler's objects.
#pragma once

#include <string>

namespace omos {

// By its name, by the name of the file behind its links, or by its content.
bool is_compiler(const std::string& program);
// The name of a cache on PATH that would miss an upgrade behind a wrapper; or "".
std::string cache_that_misses_upgrades();

}  // namespace omos
