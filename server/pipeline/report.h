// Describes an image for omosctl show and map.
#pragma once

#include <string>

#include "server/pipeline/layout.h"

namespace omos {

// An encoded ImageReport (proto/image_report.proto).
std::string report_image(const Program& program, const Image& image, const Layout& layout);

}  // namespace omos
