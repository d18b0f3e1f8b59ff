// The System V calling convention, and Linux's for system calls.
#include "server/arch/registers.h"

#include <sys/ptrace.h>

namespace omos::arch {
namespace {

constexpr std::array function_arguments{&user_regs_struct::rdi, &user_regs_struct::rsi,
                                        &user_regs_struct::rdx, &user_regs_struct::rcx,
                                        &user_regs_struct::r8,  &user_regs_struct::r9};
// `syscall` overwrites %rcx, so %r10 takes its place.
constexpr std::array system_call_arguments{&user_regs_struct::rdi, &user_regs_struct::rsi,
                                           &user_regs_struct::rdx, &user_regs_struct::r10,
                                           &user_regs_struct::r8,  &user_regs_struct::r9};

}  // namespace

constexpr std::string_view breakpoint_instruction = "\xcc";       // int3
constexpr std::string_view system_call_instruction = "\x0f\x05";  // syscall

bool Registers::fetch(pid_t process) {
  return ::ptrace(PTRACE_GETREGS, process, nullptr, &general_) == 0;
}

bool Registers::store(pid_t process) const {
  return ::ptrace(PTRACE_SETREGS, process, nullptr, &general_) == 0;
}

Address Registers::next_instruction() const { return {general_.rip}; }
Address Registers::stack_pointer() const { return {general_.rsp}; }

// The process stops behind an int3.
Address Registers::breakpoint() const { return next_instruction() - breakpoint_instruction.size(); }

void Registers::jump(Address code, Address stack, const CallArguments& arguments) {
  const user_regs_struct old = general_;
  general_ = {};
  general_.cs = old.cs;
  general_.ss = old.ss;
  general_.eflags = old.eflags;
  general_.fs_base = old.fs_base;
  general_.orig_rax = UINT64_MAX;  // no system call to restart
  for (size_t index = 0; index < arguments.size(); ++index)
    general_.*function_arguments[index] = arguments[index];
  general_.rip = code.value;
  general_.rsp = stack.value;
}

void Registers::skip_timer_read(size_t size) {
  general_.rax = general_.rdx = 0;
  general_.rip += size;
}

void Registers::call(Address function, Address stack, const CallArguments& arguments,
                     Address return_address,
                     const std::function<void(Address, uint64_t)>& write_word) {
  jump(function, stack - 8, arguments);
  write_word(stack_pointer(), return_address.value);
}

uint64_t Registers::argument(size_t position) const {
  return general_.*function_arguments.at(position);
}

void Registers::return_at_once(uint64_t value, const std::function<uint64_t(Address)>& read_word) {
  set_result(value);
  general_.rip = read_word(stack_pointer());
  general_.rsp += 8;
}

uint64_t Registers::result() const { return general_.rax; }
void Registers::set_result(uint64_t value) { general_.rax = value; }

void Registers::set_next_system_call(uint64_t number) { general_.rax = number; }

// The kernel moves the number out of %rax, where the result will go.
SystemCall Registers::system_call() const {
  SystemCall call{general_.orig_rax};
  for (size_t index = 0; index < call.arguments.size(); ++index)
    call.arguments[index] = general_.*system_call_arguments[index];
  return call;
}

void Registers::set_system_call(const SystemCall& call) {
  general_.orig_rax = call.number;
  for (size_t index = 0; index < call.arguments.size(); ++index)
    general_.*system_call_arguments[index] = call.arguments[index];
}

}  // namespace omos::arch
