// Asks capstone about instructions, and remembers the answers.
#include "server/arch/x86_64/decoder.h"

#include <capstone.h>

namespace omos::x86_64 {
namespace {

// Edges from here up are instructions: 0xff, then four bits of rip_offset and four of size.
constexpr uint16_t first_leaf = 0xff00;

// ModRM is mod:2 reg:3 rm:3.
bool is_rip_relative(uint8_t modrm) { return (modrm & 0xc7) == 0x05; }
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

Decoder::Decoder() : heads_(1) {
  if (cs_open(CS_ARCH_X86, CS_MODE_64, &handle_) != CS_ERR_OK)
    throw Error(Status::failed, "capstone was built without x86-64");
  cs_option(handle_, CS_OPT_DETAIL, CS_OPT_ON);
  last_ = cs_malloc(handle_);
}

Decoder::~Decoder() {
  cs_free(last_, 1);
  cs_close(&handle_);
}

Instruction Decoder::decode_afresh(Bytes code) {
  const uint8_t* next = code.data();
  size_t left = code.size();
  uint64_t address = 0;
  if (!cs_disasm_iter(handle_, &next, &left, &address, last_)) return {};
  Instruction instruction{.size = static_cast<uint8_t>(last_->size)};
  const uint8_t modrm = last_->detail->x86.encoding.modrm_offset;
  if (modrm != 0 && modrm + 5 <= instruction.size && is_rip_relative(code[modrm]))
    instruction.rip_offset = modrm + 1;
  return instruction;
}

Instruction Decoder::decode(Bytes code) {
  uint16_t edge = 0;
  for (const uint8_t byte : code) {
    edge = heads_[edge][byte];
    if (edge == 0) break;
    if (edge < first_leaf) continue;
    const Instruction known{static_cast<uint8_t>(edge & 15), static_cast<uint8_t>(edge >> 4 & 15)};
    return known.size <= code.size() ? known : Instruction{};
  }
  const Instruction instruction = decode_afresh(code);
  if (instruction.size != 0 && head_size(*last_) <= instruction.size)
    remember(code.first(head_size(*last_)), instruction);
  return instruction;
}

void Decoder::remember(Bytes head, Instruction instruction) {
  if (heads_.size() + head.size() >= first_leaf || instruction.size > 15) return;
  size_t node = 0;
  for (const uint8_t byte : head.first(head.size() - 1)) {
    if (heads_[node][byte] == 0) {
      heads_[node][byte] = heads_.size();
      heads_.emplace_back();
    }
    node = heads_[node][byte];
  }
  uint16_t& edge = heads_[node][head.back()];
  if (edge == 0) edge = first_leaf | instruction.rip_offset << 4 | instruction.size;
}

}  // namespace omos::x86_64
