// Reads address operands: the fixed encodings by their bytes, the others with capstone.
#include "server/arch/x86_64/address_operands.h"

#include <capstone.h>

#include <algorithm>
#include <array>

namespace omos::x86_64 {
namespace {

int number_of(x86_reg name) {
  static constexpr std::array<x86_reg, register_count> names{
      X86_REG_RAX, X86_REG_RCX, X86_REG_RDX, X86_REG_RBX, X86_REG_RSP, X86_REG_RBP,
      X86_REG_RSI, X86_REG_RDI, X86_REG_R8,  X86_REG_R9,  X86_REG_R10, X86_REG_R11,
      X86_REG_R12, X86_REG_R13, X86_REG_R14, X86_REG_R15};
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? no_register : static_cast<int>(found - names.begin());
}

Displacement displacement_of(const cs_insn& instruction) {
  const cs_x86& detail = instruction.detail->x86;
  const std::span operands(detail.operands, detail.op_count);
  for (const cs_x86_op& operand : operands)
    if (operand.type == X86_OP_MEM)
      return {number_of(operand.mem.base), number_of(operand.mem.index), operand.mem.disp};
  if (instruction.id == X86_INS_ADD && operands.size() == 2 && operands[1].type == X86_OP_IMM)
    return {number_of(operands[0].reg), no_register, operands[1].imm};
  return {};
}

}  // namespace

// [REX] 8d ModRM disp32, where ModRM.reg and REX.R name the register.
int lea_destination(Bytes instruction, uint8_t rip_offset) {
  if (rip_offset < 2 || instruction[rip_offset - 2] != 0x8d) return no_register;
  const uint8_t rex = rip_offset >= 3 ? instruction[rip_offset - 3] : 0;
  return (instruction[rip_offset - 1] >> 3 & 7) + ((rex & 0xf4) == 0x44 ? 8 : 0);
}

// REX.W b8+r imm64
std::optional<uint64_t> wide_constant(Bytes instruction) {
  if (instruction.size() != 10 || (instruction[0] & 0xf8) != 0x48 ||
      (instruction[1] & 0xf8) != 0xb8)
    return std::nullopt;
  return load<uint64_t>(instruction, 2);
}

std::optional<int64_t> possible_rip_target(Bytes code, size_t at) {
  if ((code[at] & 0xc7) != 0x05 || at + 5 > code.size()) return std::nullopt;
  return static_cast<int64_t>(at) + 5 + load<int32_t>(code, at + 1);
}

DisplacementReader::DisplacementReader() {
  if (cs_open(CS_ARCH_X86, CS_MODE_64, &handle_) != CS_ERR_OK)
    throw Error(Status::failed, "capstone was built without x86-64");
  cs_option(handle_, CS_OPT_DETAIL, CS_OPT_ON);
}

DisplacementReader::~DisplacementReader() { cs_close(&handle_); }

Displacement DisplacementReader::read(Bytes instruction) const {
  cs_insn* decoded = nullptr;
  if (cs_disasm(handle_, instruction.data(), instruction.size(), 0, 1, &decoded) == 0) return {};
  const Displacement displacement = displacement_of(*decoded);
  cs_free(decoded, 1);
  return displacement;
}

}  // namespace omos::x86_64
