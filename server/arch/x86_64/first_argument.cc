// Follows %rdi through capstone's register lists.
#include <algorithm>

#include "server/arch/x86_64/decoder_state.h"

namespace omos::arch {
namespace {

bool is_whole(uint16_t reg) { return reg == X86_REG_RDI || reg == X86_REG_EDI; }
bool is_part(uint16_t reg) { return is_whole(reg) || reg == X86_REG_DI || reg == X86_REG_DIL; }

ArgumentUse use_in(csh handle, const cs_insn& instruction) {
  const cs_x86& x86 = instruction.detail->x86;
  const auto names_whole = [](const cs_x86_op& operand) {
    return operand.type == X86_OP_REG && is_whole(operand.reg);
  };
  if (instruction.id == X86_INS_XOR && names_whole(x86.operands[0]) && names_whole(x86.operands[1]))
    return ArgumentUse::overwritten;
  cs_regs read;
  cs_regs written;
  uint8_t read_count = 0;
  uint8_t written_count = 0;
  if (instruction.id == X86_INS_SYSCALL) return ArgumentUse::system_call;
  if (cs_regs_access(handle, &instruction, read, &read_count, written, &written_count) !=
          CS_ERR_OK ||
      std::any_of(read, read + read_count, is_part))
    return ArgumentUse::read;
  return std::any_of(written, written + written_count, is_whole) ? ArgumentUse::overwritten
                                                                 : ArgumentUse::none;
}

}  // namespace

ArgumentUse Decoder::first_argument_use(Bytes code) {
  return state_->disassemble(code) ? use_in(state_->handle, *state_->last) : ArgumentUse::read;
}

}  // namespace omos::arch
