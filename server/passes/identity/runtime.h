// The code that OMOS adds to an image: hooks on the entries of libc's functions.
#pragma once

#include "server/image/image.h"

namespace omos {

// Makes libc show Image::identity as /proc/self/exe, and hand `exec` on to the loader in a job.
// Sets Image::runtime_state. Does nothing without a libc module; throws if a hook cannot be placed.
//
// Call it before any other pass takes room in the annex: then the bytes that it writes into libc
// are the same in every image. Each hook is a 5-byte jump into the annex.
void serve_identity(Image& image);

}  // namespace omos
