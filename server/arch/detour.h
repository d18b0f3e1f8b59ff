// Diverts a function's entry through a stub, which goes on with the displaced instructions.
#pragma once

#include <string>

#include "base/address.h"
#include "server/arch/decoder.h"

namespace omos::arch {

extern const uint64_t detour_stub_size;

struct Detour {
  Address site;       // in the function
  std::string patch;  // to write there
  std::string stub;   // at most detour_stub_size bytes
};

// `code` is the whole function. The stub, at `stub`, gives `signature` to the entry point of the
// hooks, at `hook`, as hook_frame.h describes. Throws if the function's first instructions cannot
// be moved.
Detour plan_detour(Bytes code, Address function, Address stub, Address hook, uint32_t signature,
                   Decoder& decoder);

}  // namespace omos::arch
