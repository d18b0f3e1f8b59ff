// The registers of a process that ptrace has stopped, by the roles that the ABI gives them.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <array>
#include <functional>
#include <string_view>

#include "base/address.h"
#include "server/arch/system_calls.h"

namespace omos::arch {

// Machine code for a tracer to write into a process.
extern const std::string_view breakpoint_instruction;  // raises SIGTRAP
extern const std::string_view system_call_instruction;

using CallArguments = std::array<uint64_t, 3>;

// A copy: changes reach the process with store().
class Registers {
 public:
  // These set errno if they fail.
  bool fetch(pid_t process);
  bool store(pid_t process) const;

  Address next_instruction() const;
  Address stack_pointer() const;
  Address breakpoint() const;  // the address of the one that has just stopped the process
  // Clears the general registers, but for these.
  void jump(Address code, Address stack, const CallArguments& arguments);
  // Goes on behind an instruction of `size` bytes that reads the timer, as if it had read zero.
  void skip_timer_read(size_t size);

  // Functions. A machine that keeps return addresses on the stack uses the callback to reach it.
  void call(Address function, Address stack, const CallArguments& arguments, Address return_address,
            const std::function<void(Address, uint64_t)>& write_word);
  // These two are for a function's first instruction.
  uint64_t argument(size_t position) const;  // below 6
  void return_at_once(uint64_t value, const std::function<uint64_t(Address)>& read_word);
  // Of a function or a system call that has just returned.
  uint64_t result() const;
  void set_result(uint64_t value);

  // The number of the system call that system_call_instruction would make, before it runs.
  void set_next_system_call(uint64_t number);
  // The call in which the process is stopped.
  SystemCall system_call() const;
  void set_system_call(const SystemCall& call);

 private:
  user_regs_struct general_{};  // glibc defines it for each machine
};

}  // namespace omos::arch
