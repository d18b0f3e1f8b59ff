// Diverts a function's entry through a stub, which goes on with the displaced instructions.
#pragma once

#include <string>

#include "base/address.h"
#include "server/arch/x86_64/decoder.h"
#include "server/passes/identity/hook_protocol.h"

namespace omos::runtime {

constexpr uint64_t stub_size = 64;

struct Detour {
  Address site;       // in the function
  std::string patch;  // to write there
  std::string stub;   // at most stub_size bytes
};

// `code` is the whole function. The stub, at `stub`, calls `hook` as hooks.cc describes. Throws if
// the function's first instructions cannot be moved.
Detour plan_detour(Bytes code, Address function, Address stub, Address hook, Signature signature,
                   x86_64::Decoder& decoder);

}  // namespace omos::runtime
