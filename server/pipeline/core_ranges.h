// Chooses what a core file must hold, so that it opens once the image's regions are gone.
#pragma once

#include "server/capture/capture.h"
#include "server/image/layout.h"

namespace omos {

// Sets the core ranges of a complete layout.
void choose_core_ranges(const Capture& capture, Layout& layout);

}  // namespace omos
