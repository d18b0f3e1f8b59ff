// Stubs and resolvers, in AT&T syntax.
#include "server/arch/assembly.h"

#include <fmt/format.h>

namespace omos::arch {
namespace {

// A stub jumps through its slot. At first that leads on to the instruction after the jump, which
// passes the slot in %r11, the one register that no calling convention uses. The function's name
// lies in the word after its slot.
constexpr std::string_view stub_text = R"(
  .text
  .weak {0}
  .type {0}, @function
  .p2align 4
{0}:
  .cfi_startproc
  jmp *2f(%rip)
1:lea 2f(%rip), %r11
  jmp omos_first_call
  .cfi_endproc
  .size {0}, . - {0}
  .data
  .p2align 3
2:.quad 1b, 3f
  .section .rodata
3:.asciz {0}
)";

// Saves what may hold an argument: six registers, %rax (the count of vector arguments), %r10 (the
// static chain), and with xsave the SSE, AVX and AVX-512 state. cpuid gives that area's size, and
// its header at offset 512 must be zero.
constexpr std::string_view first_call_text = R"(
  .text
  .type omos_first_call, @function
omos_first_call:
  .cfi_startproc
  push %rbp
  .cfi_def_cfa_offset 16
  .cfi_offset %rbp, -16
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  .irp name, rbx, rax, rdi, rsi, rdx, rcx, r8, r9, r10
  push %\name
  .endr
  .cfi_offset %rbx, -24
  mov %r11, %rdi
  mov $1, %eax
  cpuid
  bt $27, %ecx
  jnc 2f
  mov $0xd, %eax
  xor %ecx, %ecx
  cpuid
  sub %rbx, %rsp
  and $-64, %rsp
  xor %edx, %edx
  .irp offset, 512, 520, 528, 536, 544, 552, 560, 568
  mov %rdx, \offset(%rsp)
  .endr
  mov $0xe6, %eax
  xsave (%rsp)
  call omos_fill_slot
  mov %rax, %r11
  mov $0xe6, %eax
  xor %edx, %edx
  xrstor (%rsp)
  jmp 3f
2:sub $512, %rsp
  and $-16, %rsp
  fxsave (%rsp)
  call omos_fill_slot
  mov %rax, %r11
  fxrstor (%rsp)
3:lea -72(%rbp), %rsp
  .irp name, r10, r9, r8, rcx, rdx, rsi, rdi, rax, rbx, rbp
  pop %\name
  .endr
  .cfi_def_cfa %rsp, 8
  .cfi_restore %rbp
  .cfi_restore %rbx
  jmp *%r11
  .cfi_endproc
  .size omos_first_call, . - omos_first_call
)";

// _r_debug.r_map, at offset 8, is the executable's link map, which opens with its base.
constexpr std::string_view resolver_text = R"(
  .globl "{0}"
  .type "{0}", @gnu_indirect_function
"{0}":
  mov _r_debug@GOTPCREL(%rip), %rax
  mov 8(%rax), %rdx
  movabs ${1:#x}, %rax
  add (%rdx), %rax
  ret
)";

}  // namespace

std::string lazy_stubs_assembly(const std::set<std::string>& functions) {
  std::string assembly(first_call_text);
  for (const std::string& name : functions) assembly += fmt::format(stub_text, '"' + name + '"');
  return assembly;
}

std::string jump_through_table_assembly(const std::string& name, const std::string& table,
                                        size_t index) {
  return fmt::format(R"(.pushsection .text
.weak "{0}"
.type "{0}", @function
"{0}": .cfi_startproc
  jmp *{1} + {2}(%rip)
.cfi_endproc
.size "{0}", . - "{0}"
.popsection
)",
                     name, table, index * sizeof(uint64_t));
}

std::string executable_symbol_assembly(const std::string& name, uint64_t offset) {
  return fmt::format(resolver_text, name, offset);
}

}  // namespace omos::arch
