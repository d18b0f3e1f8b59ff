// How a detour's stub reaches freestanding C++. The machine's hook_entry.cc defines `_start`, which
// the stub calls. That saves the registers in a HookFrame, and calls
//
//   extern "C" bool answer_call(HookFrame<Signature>&);
//
// If that returns true, the diverted function returns `result` at once. Otherwise it runs, with the
// frame's arguments and all other registers as they were.
#pragma once

#include <cstdint>

namespace omos::arch {

template <typename Signature>
struct HookFrame {
  static_assert(sizeof(Signature) == sizeof(uint32_t));

  long arguments[6];
  long result;
  long reserved[3];     // for the entry point's own use
  Signature signature;  // as given to plan_detour
};

}  // namespace omos::arch
