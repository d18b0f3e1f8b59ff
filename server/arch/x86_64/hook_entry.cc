// The entry point of the hooks. A stub pushes its signature and calls here, so the pushes below
// complete a HookFrame: %r10, %r11 and the return address are its reserved words. All registers but
// the flags are kept, unless the frame is changed. ZF is clear if the call was answered.
asm(R"(
  .pushsection .text
  .globl _start
_start:
  .irp register, r11, r10, rax, r9, r8, rcx, rdx, rsi, rdi
  push %\register
  .endr
  mov %rsp, %rdi
  call answer_call
  test %al, %al
  .irp register, rdi, rsi, rdx, rcx, r8, r9, rax, r10, r11
  pop %\register
  .endr
  ret
  .popsection)");
