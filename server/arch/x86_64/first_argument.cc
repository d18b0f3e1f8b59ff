// Follows %rdi through capstone's register lists.
#include "server/arch/x86_64/first_argument.h"

#include <capstone.h>

#include <algorithm>

namespace omos::x86_64 {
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

ArgumentUse first_argument_use(Bytes code) {
  static const csh handle = [] {
    csh opened = 0;
    if (cs_open(CS_ARCH_X86, CS_MODE_64, &opened) != CS_ERR_OK) fail("capstone lacks x86-64");
    cs_option(opened, CS_OPT_DETAIL, CS_OPT_ON);
    return opened;
  }();
  cs_insn* instruction = nullptr;
  if (cs_disasm(handle, code.data(), code.size(), 0, 1, &instruction) != 1)
    return ArgumentUse::read;
  const ArgumentUse use = use_in(handle, *instruction);
  cs_free(instruction, 1);
  return use;
}

}  // namespace omos::x86_64
