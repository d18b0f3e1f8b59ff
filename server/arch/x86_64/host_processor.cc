// Keeps a copy of each instruction, followed by a return, and calls it with the registers loaded.
#include "server/arch/x86_64/host_processor.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "server/arch/tracked_value.h"

static_assert(offsetof(omos::arch::HostRegisters, general) == 256 &&
              offsetof(omos::arch::HostRegisters, flags) == 384 &&
              offsetof(omos::arch::HostRegisters, mxcsr) == 392);

extern "C" void omos_call_with_registers(const void* code, omos::arch::HostRegisters* registers);

// During the call the stack holds, from the top: our own MXCSR, `code` and `registers`.
asm(R"(
  .macro omos_each_register action
  .set offset, 256
  .irp name, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
  .if offset != 288 && offset != 304  # %rsp, and %rsi, which points to them
  \action \name, offset
  .endif
  .set offset, offset + 8
  .endr
  .endm
  .macro omos_load name, at
  mov \at(%rsi), %\name
  .endm
  .macro omos_save name, at
  mov %\name, \at(%rsi)
  .endm

  .pushsection .text
  .type omos_call_with_registers, @function
omos_call_with_registers:
  .irp name, rbx, rbp, r12, r13, r14, r15, rsi, rdi, rax
  push %\name
  .endr
  stmxcsr (%rsp)
  ldmxcsr 392(%rsi)
  .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  movups 16 * \number(%rsi), %xmm\number
  .endr
  push 384(%rsi)
  popf
  omos_each_register omos_load
  mov 304(%rsi), %rsi
  call *8(%rsp)
  mov %rsi, 8(%rsp)
  mov 16(%rsp), %rsi
  pushf
  pop 384(%rsi)
  omos_each_register omos_save
  .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  movups %xmm\number, 16 * \number(%rsi)
  .endr
  stmxcsr 392(%rsi)
  ldmxcsr (%rsp)
  pop %rax
  pop 304(%rsi)
  .irp name, rsi, r15, r14, r13, r12, rbp, rbx
  pop %\name
  .endr
  ret
  .size omos_call_with_registers, . - omos_call_with_registers
  .popsection
)");

namespace omos::arch {
namespace {
constexpr size_t memory_size = 1 << 20;
constexpr size_t slot_size = 32;
}  // namespace

HostProcessor::HostProcessor() : used_(page_size) {
  void* memory =
      ::mmap(nullptr, memory_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail_errno("cannot make room for instructions");
  memory_ = static_cast<uint8_t*>(memory);
}

HostProcessor::~HostProcessor() { ::munmap(memory_, memory_size); }

const void* HostProcessor::prepare(const HostInstruction& instruction) {
  if (const auto known = prepared_.find(instruction.code); known != prepared_.end())
    return known->second;
  if (used_ == memory_size) disqualify("have too many different instructions");
  std::string code = instruction.code + '\xc3';
  const auto distance = static_cast<int32_t>(-(used_ + instruction.code.size()));
  if (instruction.operand_field != 0)
    code.replace(instruction.operand_field, sizeof distance, record_text(distance));

  uint8_t* const slot = memory_ + used_;
  const auto protect = [&](int protection) {
    if (::mprotect(memory_ + align_down(used_, page_size), page_size, protection) != 0)
      disqualify("cannot be interpreted, since the daemon may not make memory executable");
  };
  protect(PROT_READ | PROT_WRITE);
  std::ranges::copy(code, slot);
  protect(PROT_READ | PROT_EXEC);
  used_ += slot_size;
  return prepared_[instruction.code] = slot;
}

void HostProcessor::execute(const void* prepared, HostRegisters& registers) {
  omos_call_with_registers(prepared, &registers);
}

}  // namespace omos::arch
