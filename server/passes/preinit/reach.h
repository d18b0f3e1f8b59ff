// Which modules' state a library's constructors can touch.
#pragma once

#include <set>
#include <vector>

#include "server/image/image.h"

namespace omos {

std::vector<Range> writable_bytes(const ImageModule& module);  // once it is relocated
const ImageModule* module_at(const Image& image, Address address);
std::set<const ImageModule*> needs_of(const Image& image, const ImageModule& first);

// The library, what it needs, and what those are bound to, such as an executable that holds a
// registry or the copy of a variable. The C and C++ runtimes are left out. `followed` gathers the
// modules whose bindings have been read, and what those lead to is not reported again.
std::set<const ImageModule*> modules_within_reach(const Image& image, const ImageModule& first,
                                                  std::set<const ImageModule*>& followed);

}  // namespace omos
