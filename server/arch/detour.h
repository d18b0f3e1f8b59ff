// Diverts a function's entry, or a system call in it, through a stub, which goes on with the
// displaced instructions.
#pragma once

#include <string>
#include <vector>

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

// Likewise, for the system call at `site`. The frame has its arguments, and its number as `result`.
// If the hook answers, the call is not made.
Detour plan_system_call_detour(Bytes code, Address function, Address site, Address stub,
                               Address hook, uint32_t signature, Decoder& decoder);

// A stub that calls the hook and then goes to `next`, with all registers but the flags as they
// were.
std::string hook_then_jump(Address stub, Address hook, uint32_t signature, Address next);

struct SystemCallInstruction {
  uint64_t offset = 0;
  uint64_t number = 0;
};
// Those of a whole function whose number is a constant.
std::vector<SystemCallInstruction> system_calls_in(Bytes code, Decoder& decoder);

// Whether some bytes of `code`, which lies at `start`, read as such an instruction.
bool may_call(Bytes code, Address start, Address function);
bool may_take_address(Bytes code, Address start, Address target);

}  // namespace omos::arch
