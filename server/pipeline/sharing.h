// Keeps what images have in common in regions that they can share.
#pragma once

#include <string>

#include "server/pipeline/layout.h"

namespace omos {

// Sets ImageModule::shares_code: for code on huge pages, and for the libraries that a blueprint
// constrains or multiplexes.
void choose_shared_code(Image& image, const Program& program, const Placement& placement);

// A large library's RELRO differs from image to image only where the executable overrides a symbol.
// This maps it from a base that earlier images use too, and lays the pages that differ over that.
void share_relro(const Image& image, Layout& layout);

}  // namespace omos
