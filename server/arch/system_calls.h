// The system calls that differ between machines. <sys/syscall.h> names those that all have.
#pragma once

#include <array>
#include <cstdint>

namespace omos::arch {

struct SystemCall {
  uint64_t number = 0;
  std::array<uint64_t, 6> arguments{};

  bool operator==(const SystemCall&) const = default;
};

// Older machines keep stat, access and readlink beside the calls that take a folder, which every
// machine has. This gives the equivalent one of those, and leaves any other call as it is.
SystemCall in_common_form(const SystemCall& call);

bool reads_clock(uint64_t number);

// Whether the call asks for or changes a state of the processor that only this machine has.
bool controls_processor(const SystemCall& call);
// Whether it is the one of those that sets the thread pointer. It takes two arguments.
bool sets_thread_pointer(const SystemCall& call);

// Whether these flags of mmap ask for an address below 2 GiB.
bool asks_for_low_address(uint64_t map_flags);

}  // namespace omos::arch
