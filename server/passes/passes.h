// Runs the passes that transform a captured image.
#pragma once

#include "server/image/image.h"

namespace omos {

// Throws Refusal if ld.so bound a symbol otherwise than predicted.
void run_passes(Image& image);

}  // namespace omos
