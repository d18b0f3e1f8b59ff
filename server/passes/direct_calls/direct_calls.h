// The direct-calls pass: branches to a PLT entry or through the GOT go straight to the function.
#pragma once

#include "server/image/image.h"

namespace omos {

// Runs after bind_image. Skips modules whose ImageModule::left_out names "direct-calls".
void make_calls_direct(Image& image);

}  // namespace omos
