// The rules by which a value's dependence on its process passes through operations.
#include "server/arch/tracked_value.h"

#include <algorithm>
#include <array>
#include <bit>

namespace omos::arch {
namespace {

// A slide is a multiple of 2 MiB, and a stack is aligned to 16 bytes.
constexpr uint64_t moving_bits(Origin origin) {
  return origin == Origin::image || origin == Origin::image_half ? UINT64_MAX << 21
                                                                 : UINT64_MAX << 4;
}

// Neither the image nor the stack ever lies near or outside these.
constexpr uint64_t lowest_address = uint64_t{1} << 36;
constexpr uint64_t address_limit = uint64_t{1} << 47;
constexpr uint64_t nearness = 1 << 24;

bool is_half(Origin origin) { return origin == Origin::image_half || origin == Origin::stack_half; }
Origin half_of(Origin origin) {
  return origin == Origin::image ? Origin::image_half : Origin::stack_half;
}

Origin joined(const Value& first, const Value& second) {
  return std::max(opaque_form(first.origin), opaque_form(second.origin));
}

Value half(Origin origin, uint64_t bits, int factor) {
  if (factor == 0) return {bits & UINT32_MAX};
  return {bits & UINT32_MAX, moving_bits(origin) & UINT32_MAX, 0, origin,
          static_cast<int8_t>(factor)};
}

bool is_same_secret(const Value& first, const Value& second) {
  return first.origin == second.origin && first.origin >= Origin::canary &&
         first.origin <= Origin::pointer_guard;
}

// A constant that no address equals, and on whose one side all addresses lie.
bool is_no_address(const Value& value) {
  return value.is_known() && (value.bits < lowest_address || value.bits >= address_limit) &&
         static_cast<int64_t>(value.bits) > INT64_MIN / 2;
}

}  // namespace

Origin opaque_form(Origin origin) {
  if (origin == Origin::none || is_opaque(origin)) return origin;
  return origin >= Origin::canary && origin <= Origin::mangled_address ? Origin::process
                                                                       : Origin::address;
}

void disqualify_use(Origin origin) {
  switch (opaque_form(origin)) {
    case Origin::arguments:
      disqualify("read the arguments or the environment");
    case Origin::vdso:
      disqualify("read the clock, or otherwise use the vDSO's address");
    case Origin::process:
      disqualify("use a value that differs between processes");
    default:
      disqualify("use bits of an address that differ between processes");
  }
}

Value Value::opaque(Origin origin, uint64_t bits, uint64_t unknown) {
  if (unknown == 0) return {bits};
  return {bits, unknown, 0, opaque_form(origin)};
}

Value Value::exact(Origin origin, uint64_t bits) {
  return {bits, origin == Origin::thread_id ? UINT32_MAX : UINT64_MAX, 0, origin};
}

uint64_t Value::known() const {
  if (!is_known()) disqualify_use(origin);
  return bits;
}

uint64_t Value::stored_tags() const {
  if (is_known() || tags != 0) return tags;
  if (is_address() || (!is_opaque(origin) && factor == 0)) return tags_of(origin);
  uint64_t result = 0;
  for (unsigned shift = 0; shift < 64; shift += 8)
    if (const uint8_t byte = unknown >> shift; byte != 0)
      result |= uint64_t{make_tag(opaque_form(origin), std::countr_zero(byte))} << shift;
  return result;
}

// The top 16 bits may hold a tag of the program's own.
Value Arithmetic::address(Origin origin, uint64_t bits, int factor) const {
  if (factor == 0) return {bits};
  if (std::abs(factor) > 16) return Value::opaque(origin, bits, moving_bits(origin));
  const Range range = origin == Origin::image ? slid_ : stack_;
  const bool is_near = factor == 1 && (bits & mask_of(6)) - range.start.value + nearness <
                                          range.size() + 2 * nearness;
  return {bits, moving_bits(origin) & (is_near ? address_limit - 1 : UINT64_MAX), 0, origin,
          static_cast<int8_t>(factor)};
}

Value Arithmetic::address_in_image(Address address) const {
  return slid_.contains(address) ? this->address(Origin::image, address.value)
                                 : Value{address.value};
}

Value Arithmetic::from_tags(uint64_t bits, uint64_t tags, unsigned size) const {
  if (tags == 0) return {bits};
  const Origin origin = origin_of(tags >> 16);
  const bool is_of_address = origin == Origin::image || origin == Origin::stack;
  Value value{bits};
  if (!is_opaque(origin) && tags == tags_of(origin) && (size == 8 || origin == Origin::thread_id)) {
    value = is_of_address ? address(origin, bits) : Value::exact(origin, bits);
  } else if (is_of_address && size == 4 && tags == (tags_of(origin) & UINT32_MAX)) {
    value = half(half_of(origin), bits, 1);
  } else {
    for (unsigned shift = 0; shift < 64; shift += 8) {
      const uint8_t tag = tags >> shift;
      if (tag == 0) continue;
      const Origin own = origin_of(tag);
      uint8_t unknown = is_opaque(own) ? 0xff << number_of(tag) : 0xff;
      if (own == Origin::image || own == Origin::stack)
        unknown = moving_bits(own) >> 8 * number_of(tag);
      value.unknown |= uint64_t{unknown} << shift;
      value.origin = std::max(value.origin, opaque_form(own));
    }
  }
  value.tags = tags;
  return value;
}

Value Arithmetic::truncated(const Value& value, unsigned size) const {
  const uint64_t mask = mask_of(size);
  if (size == 8 || ((value.bits | value.unknown) & ~mask) == 0) return value;
  if (size == 4 && value.factor != 0) return half(half_of(value.origin), value.bits, value.factor);
  Value part = Value::opaque(value.origin, value.bits & mask, value.unknown & mask);
  if (!part.is_known() && is_opaque(value.origin)) part.tags = value.tags & mask;
  return part;
}

Value Arithmetic::extended(const Value& value, unsigned size) const {
  if (size == 8) return value;
  return Value::opaque(value.origin, sign_extended(value.bits, size),
                       sign_extended(value.unknown, size));
}

Value Arithmetic::merged(const Value& whole, const Value& part, unsigned offset,
                         unsigned size) const {
  const uint64_t mask = mask_of(size) << 8 * offset;
  const uint64_t bits = (whole.bits & ~mask) | (part.bits << 8 * offset & mask);
  if (whole.is_known() && part.is_known()) return {bits};
  uint64_t tags = whole.stored_tags();
  if (!is_opaque(whole.origin) && !is_half(whole.origin) && (tags & mask) != 0)
    for (unsigned shift = 0; shift < 64; shift += 8)
      if ((tags >> shift & 0xff) != 0)
        tags = (tags & ~(uint64_t{0xff} << shift)) | uint64_t{make_tag(Origin::address, 0)}
                                                         << shift;
  return from_tags(bits, (tags & ~mask) | (part.stored_tags() << 8 * offset & mask), 8);
}

// first + times * second.
Value Arithmetic::sum(const Value& first, const Value& second, int times, unsigned size) const {
  const uint64_t bits = (first.bits + second.bits * times) & mask_of(size);
  if (first.is_known() && second.is_known()) return {bits};
  if (times == -1 && is_same_secret(first, second)) return {};
  const Origin origin = first.is_known() ? second.origin : first.origin;
  if (first.is_linear() && second.is_linear() && (second.is_known() || second.origin == origin)) {
    const int factor = first.factor + times * second.factor;
    if (size == 8 && !is_half(origin)) return address(origin, bits, factor);
    if (size == 4 && is_half(origin) && std::abs(factor) <= 16) return half(origin, bits, factor);
  }
  // A carry can take an unknown bit to all above it.
  const uint64_t unknown = first.unknown | second.unknown;
  return Value::opaque(joined(first, second), bits, (unknown | -unknown) & mask_of(size));
}

// Any alignment of the stack is as good as another, since only dead frames remain.
Value Arithmetic::bit_and(const Value& first, const Value& second) const {
  const uint64_t bits = first.bits & second.bits;
  if (first.is_known() && second.is_known()) return {bits};
  if (first.is_known()) return bit_and(second, first);
  const uint64_t needed = first.unknown & (first.origin == Origin::stack ? ~0xfffUL : UINT64_MAX);
  if (first.is_address() && second.is_known() && (second.bits & needed) == needed)
    return address(first.origin, bits);
  return Value::opaque(joined(first, second), bits,
                       (first.unknown | second.unknown) & (first.bits | first.unknown) &
                           (second.bits | second.unknown));
}

Value Arithmetic::bit_or(const Value& first, const Value& second) const {
  const uint64_t bits = first.bits | second.bits;
  if (first.is_known() && second.is_known()) return {bits};
  if (first.is_known()) return bit_or(second, first);
  if (first.is_address() && second.is_known() && (second.bits & first.unknown) == 0)
    return address(first.origin, bits);
  return Value::opaque(joined(first, second), bits,
                       (first.unknown | second.unknown) & (~first.bits | first.unknown) &
                           (~second.bits | second.unknown));
}

Value Arithmetic::bit_xor(const Value& first, const Value& second) const {
  struct Rule {
    Origin key, plain, encoded;
  };
  static constexpr Rule rules[] = {{Origin::pointer_guard, Origin::none, Origin::guarded_number},
                                   {Origin::pointer_guard, Origin::image, Origin::guarded_address},
                                   {Origin::null_link, Origin::none, Origin::null_link},
                                   {Origin::null_link, Origin::image, Origin::link}};
  const uint64_t bits = first.bits ^ second.bits;
  if ((first.is_known() && second.is_known()) || is_same_secret(first, second)) return {bits};
  for (const auto& [one, other] : {std::pair{&first, &second}, std::pair{&second, &first}}) {
    if (one->is_address() && other->is_known() && (other->bits & one->unknown) == 0)
      return address(one->origin, bits);
    for (const Rule& rule : rules) {
      if (one->origin != rule.key || (rule.key == Origin::null_link && !is_in_allocator)) continue;
      if (other->origin == rule.plain && (other->is_known() || other->is_address()))
        return Value::exact(rule.encoded, bits);
      if (other->origin == rule.encoded)
        return rule.plain == Origin::image ? address(Origin::image, bits) : Value{bits};
    }
  }
  return Value::opaque(joined(first, second), bits, first.unknown | second.unknown);
}

Value Arithmetic::shifted_left(const Value& value, unsigned count, unsigned size) const {
  const uint64_t mask = mask_of(size);
  return Value::opaque(value.origin, value.bits << count & mask, value.unknown << count & mask);
}

Value Arithmetic::shifted_right(const Value& value, unsigned count, bool is_signed,
                                unsigned size) const {
  if (is_in_allocator && count == link_shift && value.origin == Origin::image && value.is_address())
    return Value::exact(Origin::null_link, value.bits >> count);
  const auto shifted = [&](uint64_t bits) -> uint64_t {
    return is_signed ? sign_extended(bits, size) >> count & mask_of(size) : bits >> count;
  };
  return Value::opaque(value.origin, shifted(value.bits), shifted(value.unknown));
}

Value Arithmetic::rotated_left(const Value& value, unsigned count, unsigned size) const {
  const auto rotated = [&](uint64_t bits) {
    return (bits << count | bits >> (8 * size - count)) & mask_of(size);
  };
  if (count == 0) return value;
  for (const auto& [guarded, mangled] : {std::pair{Origin::guarded_number, Origin::mangled_number},
                                         {Origin::guarded_address, Origin::mangled_address}}) {
    if (value.origin == guarded && count == mangling_rotation)
      return Value::exact(mangled, rotated(value.bits));
    if (value.origin == mangled && count == 64 - mangling_rotation)
      return Value::exact(guarded, rotated(value.bits));
  }
  return Value::opaque(value.origin, rotated(value.bits), rotated(value.unknown));
}

// The stack lies above the image in every process.
Comparison Arithmetic::compare(const Value& first, const Value& second) const {
  if ((first.is_known() && second.is_known()) || is_same_secret(first, second) ||
      (first.is_address() && second.is_address()))
    return Comparison::order;
  if (first.factor != 0 && first.origin == second.origin && first.factor == second.factor)
    return Comparison::equality;
  for (const auto& [one, other] : {std::pair{&first, &second}, std::pair{&second, &first}}) {
    if (one->is_address() && one->bits < address_limit && is_no_address(*other))
      return Comparison::order;
    if (one->origin == Origin::thread_id && other->is_known() && other->bits == 0)
      return Comparison::order;
    if (!is_in_allocator) continue;
    if (one->origin == Origin::malloc_key) return Comparison::equality;
    if (one->origin == Origin::null_link &&
        (other->origin == Origin::null_link || other->origin == Origin::link))
      return Comparison::equality;  // whether a list ends
  }
  const bool surely_differ = ((first.bits ^ second.bits) & ~(first.unknown | second.unknown)) != 0;
  return surely_differ ? Comparison::equality : Comparison::nothing;
}

}  // namespace omos::arch
