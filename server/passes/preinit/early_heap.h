// How the heap that early constructors have used is mapped. It lies behind that of ld.so.
#pragma once

#include "server/capture/capture.h"
#include "server/image/layout.h"

namespace omos {

void map_early_heap(const Capture& capture, Layout& layout);

}  // namespace omos
