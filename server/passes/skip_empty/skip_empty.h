// The skip-empty pass: a library that a program never calls then costs it no page fault.
#pragma once

#include "server/image/image.h"

namespace omos {

// Keeps ld.so from calling those constructors and destructors of libraries that have no effect.
// Runs before calls are rewritten.
void skip_empty_routines(Image& image);

}  // namespace omos
