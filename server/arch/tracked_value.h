// A number that an interpreted program computes, and how it would differ in another process.
#pragma once

#include <fmt/format.h>

#include <stdexcept>

#include "base/address.h"

namespace omos::arch {

// Why a library's constructors must run in each process; completes "its constructors ...".
class Disqualified : public std::runtime_error {
  using runtime_error::runtime_error;
};

template <typename... Args>
[[noreturn]] void disqualify(fmt::format_string<Args...> format, Args&&... args) {
  throw Disqualified(fmt::format(format, std::forward<Args>(args)...));
}

// What a value depends on.
enum class Origin : uint8_t {
  none,

  // These are exact: each process could compute the value anew.
  image,  // the number plus the slide
  stack,  // the number plus the distance by which the stack has moved
  canary,
  malloc_key,  // the random word by which malloc notices a second free
  thread_id,
  // glibc stores some pointers as rol(pointer ^ guard, 17).
  pointer_guard,
  guarded_number,
  guarded_address,
  mangled_number,
  mangled_address,
  // malloc stores the links of its lists as next ^ (the link's own address >> 12).
  null_link,
  link,
  // The low 32 bits of an address. Two of them still have an exact difference.
  image_half,
  stack_half,

  // These are opaque: only the bits outside Value::unknown mean anything. Where two meet, the later
  // one names the result.
  address,
  process,
  vdso,
  arguments,
};

constexpr unsigned mangling_rotation = 17;
constexpr unsigned link_shift = 12;

constexpr bool is_opaque(Origin origin) { return origin >= Origin::address; }
Origin opaque_form(Origin origin);

// Memory and vector registers have a tag for each byte: an origin, and a number below 8. That is
// the byte's position in an exact value, or else how many of its low bits are known. The tag of a
// byte that is the same in every process is 0. The tags of a word are kept as a word.
constexpr uint8_t make_tag(Origin origin, unsigned number) {
  return static_cast<unsigned>(origin) << 3 | number;
}
constexpr Origin origin_of(uint8_t tag) { return static_cast<Origin>(tag >> 3); }
constexpr unsigned number_of(uint8_t tag) { return tag & 7; }

// Those of a whole exact value. A slide changes only bytes 2 to 5 of an address.
constexpr uint64_t tags_of(Origin origin) {
  const uint64_t all = 0x0101'0101'0101'0101 * make_tag(origin, 0) + 0x0706'0504'0302'0100;
  if (origin == Origin::image) return all & 0x0000'ffff'ffff'0000;
  if (origin == Origin::stack) return all & 0x0000'ffff'ffff'ffff;
  return origin == Origin::thread_id ? all & UINT32_MAX : all;
}

constexpr uint64_t mask_of(unsigned size) { return UINT64_MAX >> (64 - 8 * size); }
constexpr int64_t sign_extended(uint64_t bits, unsigned size) {
  return static_cast<int64_t>(bits << (64 - 8 * size)) >> (64 - 8 * size);
}

struct Value {
  uint64_t bits = 0;     // as in the captured process
  uint64_t unknown = 0;  // the bits that may differ in another
  uint64_t tags = 0;     // if it was only copied from memory: those that it had there
  Origin origin = Origin::none;
  int8_t factor = 0;  // of an address or its half: how often the slide is added; -1 in "-pointer"

  static Value opaque(Origin origin, uint64_t bits, uint64_t unknown = UINT64_MAX);
  static Value exact(Origin origin, uint64_t bits);  // for any but an address

  bool is_known() const { return unknown == 0; }
  bool is_linear() const { return is_known() || factor != 0; }
  // In or near the image or the stack, so that no slide carries into the top 17 bits.
  bool is_address() const {
    return (origin == Origin::image || origin == Origin::stack) && unknown >> 47 == 0;
  }
  uint64_t known() const;  // the bits; disqualifies unless all are known
  uint64_t stored_tags() const;
};

// For code whose course would depend on such a value.
[[noreturn]] void disqualify_use(Origin origin);

// What is the same in every process about two values that are compared.
enum class Comparison { nothing, equality, order };

// Operations on values of `size` bytes. Whatever they cannot follow exactly becomes opaque.
class Arithmetic {
 public:
  Arithmetic(Range slid, Range stack) : slid_(slid), stack_(stack) {}

  Value address(Origin origin, uint64_t bits, int factor = 1) const;
  Value address_in_image(Address address) const;  // known, if it does not slide
  Value from_tags(uint64_t bits, uint64_t tags, unsigned size) const;
  Value truncated(const Value& value, unsigned size) const;
  Value extended(const Value& value, unsigned size) const;  // by its sign, to 8 bytes
  // `whole`, with `size` bytes from `offset` on replaced.
  Value merged(const Value& whole, const Value& part, unsigned offset, unsigned size) const;

  Value sum(const Value& first, const Value& second, int times, unsigned size) const;
  Value bit_and(const Value& first, const Value& second) const;
  Value bit_or(const Value& first, const Value& second) const;
  Value bit_xor(const Value& first, const Value& second) const;
  Value shifted_left(const Value& value, unsigned count, unsigned size) const;
  Value shifted_right(const Value& value, unsigned count, bool is_signed, unsigned size) const;
  Value rotated_left(const Value& value, unsigned count, unsigned size) const;
  Comparison compare(const Value& first, const Value& second) const;

  // Only malloc may make and follow links, since it keeps each at the address that it is made for.
  bool is_in_allocator = false;

 private:
  Range slid_;
  Range stack_;
};

}  // namespace omos::arch
