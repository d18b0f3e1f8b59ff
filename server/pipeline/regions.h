// The last stage. A launch maps an image from files, so that all its processes share the pages that
// they do not write. This stage writes those files, the regions.
#pragma once

#include <string>
#include <vector>

#include "server/pipeline/build.h"
#include "server/pipeline/layout.h"

namespace omos {

// Records in each mapping where it was stored.
std::vector<BuiltRegion> write_regions(const Image& image, Layout& layout,
                                       std::string_view pointer_table, const std::string& folder);

BuiltRegion write_plain_region(std::string_view bytes, const std::string& path);

}  // namespace omos
