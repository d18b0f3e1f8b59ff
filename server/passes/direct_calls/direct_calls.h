// The direct-calls pass, for an image whose slots are filled. Those that hold 0 are left alone.
#pragma once

#include "server/image/image.h"

namespace omos {

void make_calls_direct(Image& image);

}  // namespace omos
