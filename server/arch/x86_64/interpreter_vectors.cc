// The instructions that the interpreter leaves to the host's processor, and sums of 64-bit lanes.
//
// One that only rearranges bytes is executed twice: on the bytes, and on their tags. Any other must
// have inputs that are the same in every process.
#include <algorithm>

#include "server/arch/x86_64/interpreter_machine.h"

namespace omos::arch {
namespace {

using Kind = Operand::Kind;

void require_untagged(Bytes tags) {
  for (const uint8_t tag : tags)
    if (tag != 0) disqualify_use(origin_of(tag));
}

bool is_general(const Operand& operand) {
  return operand.kind == Kind::general || operand.kind == Kind::high_byte;
}

}  // namespace

void Interpreter::Machine::require_known_inputs(const Operation& operation, Bytes memory_tags) {
  if (operation.reads_carry && (unknown_flags_ & carry_flag) != 0) disqualify_use(flags_origin_);
  for (size_t position = 0; position < operation.operands.size(); ++position) {
    const Operand& operand = operation.operands[position];
    if ((operation.inputs >> position & 1) == 0) continue;
    if (operand.kind == Kind::vector) require_untagged(tags_.vectors[operand.base]);
    if (operand.kind == Kind::memory) require_untagged(memory_tags);
    if (is_general(operand)) read(operand).known();
  }
}

void Interpreter::Machine::run_on_host(const Operation& operation) {
  const Operand& first = operation.operands[0];
  const bool is_rearranged = operation.opcode == Opcode::rearrange;
  // Should capstone understate the operand's size, no byte behind it is moved as a known one.
  VectorBytes bytes{};
  VectorBytes tags;
  tags.fill(make_tag(Origin::process, 0));
  Value address;
  size_t size = 0;
  for (const Operand& operand : operation.operands) {
    if (operand.kind == Kind::memory) {
      address = address_of(operand);
      size = operand.size;
      memory_.read(address, std::span(bytes).first(size), std::span(tags).first(size));
    } else if (is_general(operand)) {
      bytes_.general[operand.base] = general_[operand.base].bits;
      if (is_rearranged) tags_.general[operand.base] = read(operand).stored_tags();
    }
  }
  const auto run = [&](HostRegisters& registers, VectorBytes& operand) {
    std::ranges::copy(operand, host_.operand().begin());
    HostProcessor::execute(operation.host_code, registers);
    std::ranges::copy(host_.operand(), operand.begin());
  };
  if (is_rearranged) {
    run(tags_, tags);
  } else {
    require_known_inputs(operation, std::span(tags).first(size));
    if (operation.has_output && first.kind == Kind::vector) tags_.vectors[first.base] = {};
    tags = {};
  }
  bytes_.flags = flags_;
  run(bytes_, bytes);
  flags_ = bytes_.flags & all_flags;
  unknown_flags_ &= ~operation.flags_written;

  // A search for a bit that finds none leaves even the register's upper half alone.
  const std::string_view name = operation.name;
  const bool finds_no_bit = (name == "bsf" || name == "bsr") && (flags_ & zero_flag) != 0;
  if (!operation.has_output || finds_no_bit) return;
  if (first.kind == Kind::memory) {
    note_store(address);
    memory_.write(address, std::span(bytes).first(size), std::span(tags).first(size));
  } else if (is_general(first)) {
    const uint64_t mask = mask_of(first.size);
    const uint64_t bits = bytes_.general[first.base] >> (first.kind == Kind::high_byte ? 8 : 0);
    write(first,
          arithmetic_.from_tags(bits & mask, is_rearranged ? tags_.general[first.base] & mask : 0,
                                first.size));
  }
}

void Interpreter::Machine::add_lanes(const Operation& operation) {
  const auto& [to, first, second] = operation.operands;
  const auto lane = [&](const Operand& operand, unsigned offset) {
    if (operand.kind == Kind::memory)
      return memory_.load(arithmetic_.sum(address_of(operand), {offset}, 1, 8), 8);
    return arithmetic_.from_tags(load<uint64_t>(bytes_.vectors[operand.base], offset),
                                 load<uint64_t>(tags_.vectors[operand.base], offset), 8);
  };
  for (const unsigned offset : {0, 8}) {
    const Value sum = arithmetic_.sum(lane(first, offset), lane(second, offset),
                                      operation.opcode == Opcode::add_lanes ? 1 : -1, 8);
    const uint64_t tags = sum.stored_tags();
    std::memcpy(&bytes_.vectors[to.base][offset], &sum.bits, 8);
    std::memcpy(&tags_.vectors[to.base][offset], &tags, 8);
  }
}

}  // namespace omos::arch
