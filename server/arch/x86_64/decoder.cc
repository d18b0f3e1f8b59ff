// Asks capstone about instructions, and remembers the answers.
#include "server/arch/x86_64/decoder_state.h"
#include "server/arch/x86_64/encoding.h"

namespace omos::arch {
namespace {

// Edges from here up are instructions: 0xff, then four bits of operand_field and four of size.
constexpr uint16_t first_leaf = 0xff00;

bool has_sib(uint8_t modrm) { return modrm < 0xc0 && (modrm & 0x07) == 0x04; }

// The bytes before the displacement and the immediate; all of them where capstone does not say.
size_t head_size(const cs_insn& instruction) {
  const cs_x86_encoding& encoding = instruction.detail->x86.encoding;
  if (encoding.modrm_offset != 0 && encoding.modrm_offset < instruction.size)
    return encoding.modrm_offset + (has_sib(instruction.bytes[encoding.modrm_offset]) ? 2 : 1);
  if (encoding.imm_offset != 0 && encoding.imm_offset + encoding.imm_size == instruction.size)
    return encoding.imm_offset;
  return instruction.size;
}

}  // namespace

Decoder::Decoder() : state_(std::make_unique<State>()) {
  if (cs_open(CS_ARCH_X86, CS_MODE_64, &state_->handle) != CS_ERR_OK)
    throw Error(Status::failed, "capstone was built without x86-64");
  cs_option(state_->handle, CS_OPT_DETAIL, CS_OPT_ON);
  state_->last = cs_malloc(state_->handle);
}

Decoder::~Decoder() {
  cs_free(state_->last, 1);
  cs_close(&state_->handle);
}

bool Decoder::State::disassemble(Bytes code) {
  const uint8_t* next = code.data();
  size_t left = code.size();
  uint64_t address = 0;
  return cs_disasm_iter(handle, &next, &left, &address, last);
}

Instruction Decoder::decode_afresh(Bytes code) {
  if (!state_->disassemble(code)) return {};
  Instruction instruction{.size = static_cast<uint8_t>(state_->last->size)};
  const uint8_t modrm = state_->last->detail->x86.encoding.modrm_offset;
  if (modrm != 0 && modrm + 5 <= instruction.size && is_rip_relative(code[modrm]))
    instruction.operand_field = modrm + 1;
  return instruction;
}

Instruction Decoder::decode(Bytes code) {
  uint16_t edge = 0;
  for (const uint8_t byte : code) {
    edge = state_->heads[edge][byte];
    if (edge == 0) break;
    if (edge < first_leaf) continue;
    const Instruction known{static_cast<uint8_t>(edge & 15), static_cast<uint8_t>(edge >> 4 & 15)};
    return known.size <= code.size() ? known : Instruction{};
  }
  const Instruction instruction = decode_afresh(code);
  if (instruction.size != 0 && head_size(*state_->last) <= instruction.size)
    state_->remember(code.first(head_size(*state_->last)), instruction);
  return instruction;
}

void Decoder::State::remember(Bytes head, Instruction instruction) {
  if (heads.size() + head.size() >= first_leaf || instruction.size > 15) return;
  size_t node = 0;
  for (const uint8_t byte : head.first(head.size() - 1)) {
    if (heads[node][byte] == 0) {
      heads[node][byte] = heads.size();
      heads.emplace_back();
    }
    node = heads[node][byte];
  }
  uint16_t& edge = heads[node][head.back()];
  if (edge == 0) edge = first_leaf | instruction.operand_field << 4 | instruction.size;
}

}  // namespace omos::arch
