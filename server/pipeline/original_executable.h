// A debugger is given the original executable, also where the image holds a view of it.
#pragma once

#include "server/capture/capture.h"

namespace omos {

// Where the original's program headers lie in the image. A view leaves them in place, unused.
Range original_program_headers(const Capture& capture);

// If a view has moved the dynamic section, copies DT_DEBUG's value into the old one.
void fill_original_debug_entry(Image& image);

}  // namespace omos
