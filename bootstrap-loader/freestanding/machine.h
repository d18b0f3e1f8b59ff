// All that the freestanding code knows of the processor. Each processor has a folder, whose
// machine.h defines the same names.
#pragma once

#ifdef __x86_64__
#include "bootstrap-loader/freestanding/x86_64/machine.h"
#else
#error "the freestanding code has not been ported to this processor"
#endif
