// The system calls that x86-64 has beyond the common ones.
#include "server/arch/system_calls.h"

#include <asm/prctl.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

namespace omos::arch {

SystemCall in_common_form(const SystemCall& call) {
  constexpr auto here = static_cast<uint64_t>(AT_FDCWD);
  const auto& argument = call.arguments;
  switch (call.number) {
    case SYS_stat:
      return {SYS_newfstatat, {here, argument[0], argument[1]}};
    case SYS_access:
      return {SYS_faccessat, {here, argument[0], argument[1]}};
    case SYS_readlink:
      return {SYS_readlinkat, {here, argument[0], argument[1], argument[2]}};
    default:
      return call;
  }
}

bool reads_clock(uint64_t number) {
  return number == SYS_clock_gettime || number == SYS_gettimeofday || number == SYS_time;
}

bool controls_processor(const SystemCall& call) { return call.number == SYS_arch_prctl; }

bool sets_thread_pointer(const SystemCall& call) {
  return controls_processor(call) && call.arguments[0] == ARCH_SET_FS;
}

bool asks_for_low_address(uint64_t map_flags) { return (map_flags & MAP_32BIT) != 0; }

}  // namespace omos::arch
