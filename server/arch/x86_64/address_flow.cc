// Walks every path from the load, with the set of registers that hold the address.
#include "server/arch/address_flow.h"

#include <algorithm>
#include <set>

#include "server/arch/x86_64/decoder_state.h"
#include "server/arch/x86_64/encoding.h"

namespace omos::arch {
namespace {

using RegisterSet = uint16_t;

// Each row has a register's names: whole, lower half, and smaller parts.
constexpr x86_reg register_names[][5] = {
    {X86_REG_RDI, X86_REG_EDI, X86_REG_DI, X86_REG_DIL},
    {X86_REG_RSI, X86_REG_ESI, X86_REG_SI, X86_REG_SIL},
    {X86_REG_RDX, X86_REG_EDX, X86_REG_DX, X86_REG_DL, X86_REG_DH},
    {X86_REG_RCX, X86_REG_ECX, X86_REG_CX, X86_REG_CL, X86_REG_CH},
    {X86_REG_R8, X86_REG_R8D, X86_REG_R8W, X86_REG_R8B},
    {X86_REG_R9, X86_REG_R9D, X86_REG_R9W, X86_REG_R9B},
    {X86_REG_RAX, X86_REG_EAX, X86_REG_AX, X86_REG_AL, X86_REG_AH},
    {X86_REG_R10, X86_REG_R10D, X86_REG_R10W, X86_REG_R10B},
    {X86_REG_R11, X86_REG_R11D, X86_REG_R11W, X86_REG_R11B},
    {X86_REG_RBX, X86_REG_EBX, X86_REG_BX, X86_REG_BL, X86_REG_BH},
    {X86_REG_RBP, X86_REG_EBP, X86_REG_BP, X86_REG_BPL},
    {X86_REG_R12, X86_REG_R12D, X86_REG_R12W, X86_REG_R12B},
    {X86_REG_R13, X86_REG_R13D, X86_REG_R13W, X86_REG_R13B},
    {X86_REG_R14, X86_REG_R14D, X86_REG_R14W, X86_REG_R14B},
    {X86_REG_R15, X86_REG_R15D, X86_REG_R15W, X86_REG_R15B},
};
constexpr RegisterSet first_argument = 0x1;
constexpr RegisterSet other_arguments = 0x3e;
constexpr RegisterSet caller_saved = 0x1ff;

// Only the first `name_count` names of each row count.
RegisterSet set_of(std::span<const uint16_t> registers, size_t name_count = 5) {
  RegisterSet set = 0;
  for (size_t row = 0; row < std::size(register_names); ++row)
    for (const x86_reg name : std::span(register_names[row]).first(name_count))
      if (name != X86_REG_INVALID && std::ranges::count(registers, name) != 0) set |= 1 << row;
  return set;
}

RegisterSet whole_register(const cs_x86_op& operand) {
  const std::array name{static_cast<uint16_t>(operand.reg)};
  return operand.type == X86_OP_REG ? set_of(name, 1) : 0;
}

class AddressFlow {
 public:
  AddressFlow(Bytes function, uint64_t address) : function_(function), address_(address) {}

  std::optional<std::vector<Branch>> follow(uint64_t load) {
    if (!state_.disassemble(function_.subspan(load - address_))) return std::nullopt;
    go_to(load + state_.last->size, whole_register(state_.last->detail->x86.operands[0]));
    while (!open_.empty()) {
      const auto [place, holders] = open_.back();
      open_.pop_back();
      if (!step(place, holders)) return std::nullopt;
    }
    return calls_;
  }

 private:
  bool is_inside(uint64_t place) const { return place - address_ < function_.size(); }

  void go_to(uint64_t place, RegisterSet holders) {
    if (holders != 0 && seen_.emplace(place, holders).second) open_.emplace_back(place, holders);
  }

  // False if the address gets away.
  bool step(uint64_t place, RegisterSet holders) {
    if (!is_inside(place)) return false;
    const Bytes code = function_.subspan(place - address_);
    if (!state_.disassemble(code)) return false;
    const cs_insn& instruction = *state_.last;
    const auto is_in = [&](int group) { return cs_insn_group(state_.handle, &instruction, group); };
    const cs_x86_op& operand = instruction.detail->x86.operands[0];
    const uint64_t next = place + instruction.size;
    if (is_in(CS_GRP_RET) || is_in(CS_GRP_INT)) return false;
    if (is_in(CS_GRP_CALL)) return step_over_call(read_branch(code, place), next, holders);
    if (!is_in(CS_GRP_JUMP)) return step_over_data(instruction, next, holders);
    if (instruction.id != X86_INS_JMP) go_to(next, holders);
    if (operand.type == X86_OP_IMM && is_inside(place + operand.imm)) {
      go_to(place + operand.imm, holders);
      return true;
    }
    return holders == first_argument && note(read_branch(code, place));  // a call at the end
  }

  bool note(const std::optional<Branch>& call) {
    if (call) calls_.push_back(*call);
    return call.has_value();
  }

  bool step_over_call(const std::optional<Branch>& call, uint64_t next, RegisterSet holders) {
    if (!call || (holders & other_arguments) != 0) return false;
    if ((holders & first_argument) != 0 && note(call)) holders &= ~caller_saved;
    if (is_inside(next)) go_to(next, holders);  // or else the call does not return
    return true;
  }

  bool step_over_data(const cs_insn& instruction, uint64_t next, RegisterSet holders) {
    const cs_x86_op* operands = instruction.detail->x86.operands;
    cs_regs read;
    cs_regs written;
    uint8_t read_count = 0;
    uint8_t written_count = 0;
    if (cs_regs_access(state_.handle, &instruction, read, &read_count, written, &written_count) !=
        CS_ERR_OK)
      return false;
    const bool only_clears = instruction.id == X86_INS_XOR && operands[0].type == X86_OP_REG &&
                             operands[1].type == X86_OP_REG && operands[0].reg == operands[1].reg;
    if (instruction.id == X86_INS_MOV && whole_register(operands[0]) != 0 &&
        (whole_register(operands[1]) & holders) != 0)
      holders |= whole_register(operands[0]);
    else if (instruction.id != X86_INS_NOP && !only_clears &&
             (set_of({read, read_count}) & holders) != 0)
      return false;
    else
      holders &= ~set_of({written, written_count}, 2);
    go_to(next, holders);
    return true;
  }

  Bytes function_;
  uint64_t address_;
  Decoder decoder_;
  Decoder::State& state_ = decoder_.state();
  std::set<std::pair<uint64_t, RegisterSet>> seen_;
  std::vector<std::pair<uint64_t, RegisterSet>> open_;
  std::vector<Branch> calls_;
};

}  // namespace

std::optional<std::vector<uint64_t>> loads_of(Bytes code, uint64_t address, Range target) {
  constexpr uint64_t longest_immediate = 4;  // may follow the displacement
  std::vector<uint64_t> loads;
  for (uint64_t field = 3; field + 4 <= code.size(); ++field) {
    if (!is_rip_relative(code[field - 1])) continue;
    const Address operand{address + field + 4 + load<int32_t>(code, field)};
    const bool is_lea = (code[field - 3] & 0xfb) == 0x48 && code[field - 2] == 0x8d;
    if (is_lea && target.contains(operand)) loads.push_back(address + field - 3);
    if (!is_lea && target.overlaps({operand, operand + longest_immediate + 1})) return std::nullopt;
  }
  return loads;
}

std::optional<std::vector<Branch>> calls_that_get(Bytes function, uint64_t address, uint64_t load) {
  return AddressFlow(function, address).follow(load);
}

}  // namespace omos::arch
