// Reads address operands: the fixed encodings by their bytes, the others with capstone.
#include "server/arch/operands.h"

#include <emmintrin.h>

#include <algorithm>
#include <array>
#include <bit>

#include "server/arch/x86_64/decoder_state.h"
#include "server/arch/x86_64/encoding.h"

namespace omos::arch {
namespace {

constexpr uint8_t lea_opcode = 0x8d;

// Registers are numbered as ModRM and REX number them.
int number_of(x86_reg name) {
  static constexpr std::array<x86_reg, 16> names{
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

// [REX] 8d ModRM disp32, where ModRM.reg and REX.R name the register.
int lea_destination(Bytes instruction, uint8_t rip_offset) {
  if (rip_offset < 2 || instruction[rip_offset - 2] != lea_opcode) return no_register;
  const uint8_t rex = rip_offset >= 3 ? instruction[rip_offset - 3] : 0;
  return (instruction[rip_offset - 1] >> 3 & 7) + ((rex & 0xf4) == 0x44 ? 8 : 0);
}

// The first position from `at` on whose byte could be the ModRM of a RIP-relative operand, or the
// end. Code can be a hundred megabytes long, so this tests sixteen bytes at a time.
size_t next_rip_modrm(Bytes code, size_t at) {
  for (; at + sizeof(__m128i) <= code.size(); at += sizeof(__m128i)) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(&code[at]));
    const __m128i modes = _mm_and_si128(bytes, _mm_set1_epi8(static_cast<char>(modrm_without_reg)));
    if (const unsigned found =
            _mm_movemask_epi8(_mm_cmpeq_epi8(modes, _mm_set1_epi8(rip_relative_modrm))))
      return at + std::countr_zero(found);
  }
  while (at < code.size() && !is_rip_relative(code[at])) ++at;
  return at;
}

}  // namespace

RelativeOperand read_operand(Bytes code, uint64_t address, Instruction instruction) {
  const uint8_t field = instruction.operand_field;
  return {address + field, address + instruction.size + load<int32_t>(code, field),
          lea_destination(code, field)};
}

// An opcode, ModRM, the distance, and perhaps an immediate, which moves the instruction's end.
std::optional<PossibleOperand> OperandSearch::next() {
  constexpr uint64_t longest_immediate = 4;
  const size_t modrm = searched_ = next_rip_modrm(code_, searched_ + 1);
  if (modrm + 5 > code_.size()) return std::nullopt;
  const uint64_t field = address_ + modrm + 1;
  const uint64_t target = field + 4 + load<int32_t>(code_, modrm + 1);
  return {{address_ + modrm, field, target, target + longest_immediate,
           code_[modrm - 1] == lea_opcode}};
}

// movabs is REX.W b8+r imm64
std::optional<uint64_t> wide_constant(Bytes instruction) {
  if (instruction.size() != 10 || (instruction[0] & 0xf8) != 0x48 ||
      (instruction[1] & 0xf8) != 0xb8)
    return std::nullopt;
  return load<uint64_t>(instruction, 2);
}

bool pushes_own_address(Bytes instruction) {
  return text_of(instruction) == std::string_view("\xe8\0\0\0\0", 5);
}

// A lone zero amid code starts an `add`.
size_t zero_padding_size(Bytes gap, size_t at) {
  const size_t end = std::min(text_of(gap).find_first_not_of('\0', at), gap.size());
  return end - at > 1 || at == 0 || end == gap.size() ? end - at : 0;
}

Displacement Decoder::displacement(Bytes instruction) {
  constexpr size_t shortest = 6;  // an opcode, ModRM and 32 bits
  if (instruction.size() < shortest || !state_->disassemble(instruction)) return {};
  return displacement_of(*state_->last);
}

}  // namespace omos::arch
