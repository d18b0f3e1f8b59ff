// A module's DT_INIT and DT_INIT_ARRAY, and the order in which ld.so would call them.
#pragma once

#include <vector>

#include "server/capture/capture.h"

namespace omos {

std::vector<Address> initializers_of(const Image& image, const ImageModule& module);

// The libraries that have initializers, as ld.so orders them.
std::vector<ImageModule*> initialization_order(Capture& capture);

}  // namespace omos
