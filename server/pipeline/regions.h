// Writes the region files that an image's mappings come from.
#pragma once

#include <string>
#include <vector>

#include "server/pipeline/build.h"
#include "server/pipeline/layout.h"

namespace omos {

// Records in each piece where it was stored.
std::vector<BuiltRegion> write_regions(const Image& image, Layout& layout,
                                       const std::string& folder);

}  // namespace omos
