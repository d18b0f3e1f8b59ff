// Follows one address through a function, to show that only certain calls ever get it.
#pragma once

#include <optional>
#include <vector>

#include "base/address.h"
#include "server/arch/branches.h"

namespace omos::arch {

// The instructions in `code`, at `address`, that load an address in `target` into a register.
// Nothing if any bytes there may refer to `target` in another way. Nothing is decoded.
std::optional<std::vector<uint64_t>> loads_of(Bytes code, uint64_t address, Range target);

// The calls to which `function`, at `address`, passes what the instruction at `load` loads, as the
// first argument. Nothing if it does anything else with that, but for copying it between registers.
std::optional<std::vector<Branch>> calls_that_get(Bytes function, uint64_t address, uint64_t load);

}  // namespace omos::arch
