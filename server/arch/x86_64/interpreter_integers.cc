// The interpreter's integer arithmetic, and its flags. A flag that is not worked out is unknown.
#include "server/arch/x86_64/interpreter_machine.h"

namespace omos::arch {
namespace {

using Kind = Operand::Kind;
__extension__ using Wide = unsigned __int128;
__extension__ using SignedWide = __int128;

bool sign_of(uint64_t bits, unsigned size) { return (bits >> (8 * size - 1) & 1) != 0; }
uint16_t flag_if(bool is_set, uint16_t flag) { return is_set ? flag : 0; }
Operand general(Register number, uint8_t size) { return {Kind::general, size, number}; }

bool is_same_register(const Operand& first, const Operand& second) {
  return first.kind != Kind::memory && first == second;
}

}  // namespace

std::optional<bool> Interpreter::Machine::condition(unsigned code) const {
  constexpr uint16_t signs = sign_flag | overflow_flag;
  constexpr std::array<uint16_t, 8> flags_read{
      overflow_flag, carry_flag,  zero_flag, carry_flag | zero_flag,
      sign_flag,     parity_flag, signs,     signs | zero_flag};
  const uint16_t read = flags_read[code / 2];
  if ((unknown_flags_ & read) != 0) return std::nullopt;
  const bool is_less = ((flags_ & sign_flag) != 0) != ((flags_ & overflow_flag) != 0);
  const bool truth = code < 12 ? (flags_ & read) != 0 : is_less || (flags_ & read & zero_flag) != 0;
  return truth != (code % 2 == 1);
}

bool Interpreter::Machine::holds(unsigned code) const {
  const std::optional<bool> truth = condition(code);
  if (!truth) disqualify_use(flags_origin_);
  return *truth;
}

// `flags` and `unknown` give the carry and the overflow. The others follow from the result.
void Interpreter::Machine::set_flags(const Value& result, unsigned size, uint16_t flags,
                                     uint16_t unknown) {
  flags_ = flags | flag_if(result.bits == 0, zero_flag) |
           flag_if(sign_of(result.bits, size), sign_flag) |
           flag_if(__builtin_parity(result.bits & 0xff) == 0, parity_flag);
  unknown_flags_ = unknown;
  flags_origin_ = result.is_known() ? Origin::address : result.origin;
  if (result.is_known()) return;
  unknown_flags_ |= flag_if(arithmetic_.compare(result, {}) == Comparison::nothing, zero_flag) |
                    flag_if(sign_of(result.unknown, size), sign_flag) |
                    flag_if((result.unknown & 0xff) != 0, parity_flag);
}

Value Interpreter::Machine::add(const Value& first, const Value& second, unsigned size) {
  const Value sum = arithmetic_.sum(first, second, 1, size);
  set_flags(
      sum, size,
      flag_if(sum.bits < first.bits, carry_flag) |
          flag_if(sign_of((first.bits ^ sum.bits) & (second.bits ^ sum.bits), size), overflow_flag),
      flag_if(!first.is_known() || !second.is_known(), carry_flag | overflow_flag));
  return sum;
}

Value Interpreter::Machine::subtract(const Value& first, const Value& second, unsigned size) {
  const Value difference = arithmetic_.sum(first, second, -1, size);
  set_flags(difference, size,
            flag_if(first.bits < second.bits, carry_flag) |
                flag_if(sign_of((first.bits ^ second.bits) & (first.bits ^ difference.bits), size),
                        overflow_flag),
            0);
  if (first.is_known() && second.is_known()) return difference;
  const Comparison comparison = arithmetic_.compare(first, second);
  if (comparison == Comparison::order)
    unknown_flags_ &= parity_flag;
  else
    unknown_flags_ |= carry_flag | overflow_flag;
  if (comparison == Comparison::equality) unknown_flags_ &= ~zero_flag;
  return difference;
}

// inc and dec leave the carry alone.
void Interpreter::Machine::add_or_subtract_one(const Operation& operation) {
  const Operand& operand = operation.operands[0];
  const uint16_t carry = flags_ & carry_flag;
  const uint16_t unknown_carry = unknown_flags_ & carry_flag;
  write(operand, operation.opcode == Opcode::increment
                     ? add(read(operand), {1}, operand.size)
                     : subtract(read(operand), {1}, operand.size));
  flags_ = (flags_ & ~carry_flag) | carry;
  unknown_flags_ = (unknown_flags_ & ~carry_flag) | unknown_carry;
}

void Interpreter::Machine::combine_bits(const Operation& operation) {
  const auto& [first, second, third] = operation.operands;
  const Value one = read(first);
  const Value other = read(second, first.size);
  Value result;
  if (is_same_register(first, second))
    result = operation.opcode == Opcode::bit_xor ? Value{} : one;
  else if (operation.opcode == Opcode::bit_xor)
    result = arithmetic_.bit_xor(one, other);
  else if (operation.opcode == Opcode::bit_or)
    result = arithmetic_.bit_or(one, other);
  else
    result = arithmetic_.bit_and(one, other);
  set_flags(result, first.size, 0, 0);
  if (operation.opcode != Opcode::test) write(first, result);
}

void Interpreter::Machine::shift(const Operation& operation) {
  const auto& [first, second, third] = operation.operands;
  const unsigned width = 8 * first.size;
  const unsigned count =
      second.kind == Kind::none
          ? 1
          : arithmetic_.bit_and(read(second, 1), {width == 64 ? 63U : 31U}).known();
  const Value value = read(first);
  if (count == 0) return write(first, value);
  if (operation.opcode == Opcode::rotate_left || operation.opcode == Opcode::rotate_right) {
    const unsigned left = operation.opcode == Opcode::rotate_left ? count : width - count % width;
    unknown_flags_ |= carry_flag | overflow_flag;
    return write(first, arithmetic_.rotated_left(value, left % width, first.size));
  }
  const bool is_left = operation.opcode == Opcode::shift_left;
  const Value result =
      is_left ? arithmetic_.shifted_left(value, count, first.size)
              : arithmetic_.shifted_right(
                    value, count, operation.opcode == Opcode::shift_right_signed, first.size);
  const uint64_t last_out =
      count < width ? uint64_t{1} << (is_left ? width - count : count - 1) : 0;
  set_flags(result, first.size, flag_if((value.bits & last_out) != 0, carry_flag),
            overflow_flag | flag_if(last_out == 0 || (value.unknown & last_out) != 0, carry_flag));
  write(first, result);
}

void Interpreter::Machine::compare_exchange(const Operation& operation) {
  constexpr unsigned if_equal = 4;
  const auto& [first, second, third] = operation.operands;
  const Operand expected = general(rax, first.size);
  const Value found = read(first);
  subtract(read(expected), found, first.size);
  if (holds(if_equal))
    write(first, read(second));
  else
    write(expected, found);
}

void Interpreter::Machine::multiply_wide(const Operation& operation) {
  const Operand& factor = operation.operands[0];
  const uint8_t size = factor.size;
  const bool is_signed = operation.opcode == Opcode::multiply_wide_signed;
  const auto widened = [&](uint64_t bits) {
    return is_signed ? static_cast<Wide>(SignedWide{sign_extended(bits, size)}) : Wide{bits};
  };
  const Wide product = widened(read(general(rax, size)).known()) * widened(read(factor).known());
  const uint64_t low = static_cast<uint64_t>(product) & mask_of(size);
  write(general(rax, size), {low});
  write(size == 1 ? Operand{Kind::high_byte, 1, rax} : general(rdx, size),
        {static_cast<uint64_t>(product >> 8 * size) & mask_of(size)});
  set_flags({low}, size, flag_if(product != widened(low), carry_flag | overflow_flag),
            zero_flag | sign_flag | parity_flag);
}

void Interpreter::Machine::divide(const Operation& operation) {
  const uint8_t size = operation.operands[0].size;
  const Operand low = general(rax, size);
  const Operand high = size == 1 ? Operand{Kind::high_byte, 1, rax} : general(rdx, size);
  const bool is_signed = operation.opcode == Opcode::divide_signed;
  // By magnitudes, so that nothing overflows here.
  uint64_t divisor = read(operation.operands[0]).known();
  const uint64_t top = read(high).known();
  const bool is_dividend_negative = is_signed && sign_of(top, size);
  const bool is_divisor_negative = is_signed && sign_of(divisor, size);
  Wide dividend = Wide{top} << 8 * size | read(low).known();
  if (is_dividend_negative) dividend = -dividend & (~Wide{0} >> (128 - 16 * size));
  if (is_divisor_negative) divisor = -divisor & mask_of(size);
  const bool is_negative = is_dividend_negative != is_divisor_negative;
  const uint64_t largest = is_signed ? mask_of(size) / 2 + (is_negative ? 1 : 0) : mask_of(size);
  if (divisor == 0 || dividend / divisor > largest) disqualify("crash");
  const auto quotient = static_cast<uint64_t>(dividend / divisor);
  const auto remainder = static_cast<uint64_t>(dividend % divisor);
  write(low, {(is_negative ? -quotient : quotient) & mask_of(size)});
  write(high, {(is_dividend_negative ? -remainder : remainder) & mask_of(size)});
  unknown_flags_ = all_flags;
}

void Interpreter::Machine::compute_integer(const Operation& operation) {
  const auto& [first, second, third] = operation.operands;
  const unsigned size = first.size;
  switch (operation.opcode) {
    case Opcode::add:
      return write(first, add(read(first), read(second, size), size));
    case Opcode::subtract:
      if (is_same_register(first, second)) return write(first, subtract({}, {}, size));
      return write(first, subtract(read(first), read(second, size), size));
    case Opcode::compare:
      subtract(read(first), read(second, size), size);
      return;
    case Opcode::negate:
      return write(first, subtract({}, read(first), size));
    case Opcode::bit_not: {
      const Value value = read(first);
      return write(first, value.is_linear() ? arithmetic_.sum({mask_of(size)}, value, -1, size)
                                            : arithmetic_.bit_xor(value, {mask_of(size)}));
    }
    case Opcode::exchange_add: {
      const Value old = read(first);
      write(first, add(old, read(second), size));
      if (first != second) write(second, old);
      return;
    }
    case Opcode::increment:
    case Opcode::decrement:
      return add_or_subtract_one(operation);
    case Opcode::compare_exchange:
      return compare_exchange(operation);
    case Opcode::bit_and:
    case Opcode::bit_or:
    case Opcode::bit_xor:
    case Opcode::test:
      return combine_bits(operation);
    case Opcode::multiply_wide:
    case Opcode::multiply_wide_signed:
      return multiply_wide(operation);
    case Opcode::divide:
    case Opcode::divide_signed:
      return divide(operation);
    default:
      return shift(operation);
  }
}

}  // namespace omos::arch
