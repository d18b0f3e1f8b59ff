// Finds calls of imported functions whose first argument is a given constant.
#pragma once

#include <vector>

#include "base/bytes.h"

namespace omos::arch {

// The GOT slots through which `code`, at `address`, calls just after loading `argument`. The search
// is by bytes, so the list may hold addresses that are no slots.
std::vector<uint64_t> slots_called_with(Bytes code, uint64_t address, uint32_t argument);

}  // namespace omos::arch
