// The part of the hugepages pass that a set of plugins uses too.
#pragma once

#include "server/image/layout.h"

namespace omos {

// Of the module's huge_code, with any padding in front of the module.
PlannedMapping huge_code_mapping(const ImageModule& module);

}  // namespace omos
