// An instruction in the form in which the interpreter executes it.
#pragma once

#include <capstone.h>

#include <array>
#include <vector>

#include "base/address.h"
#include "base/bytes.h"
#include "server/arch/x86_64/host_processor.h"

namespace omos::arch {

// In the order of their encoding.
enum Register : int8_t { no_base = -1, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11 };

// The bits of %rflags.
enum Flag : uint16_t {
  carry_flag = 0x1,
  parity_flag = 0x4,
  zero_flag = 0x40,
  sign_flag = 0x80,
  overflow_flag = 0x800,
  all_flags = 0x8c5,
};

struct Operand {
  enum class Kind : uint8_t { none, general, high_byte, vector, immediate, memory };
  enum class Area : uint8_t { any, image, thread };  // what a memory operand is relative to

  Kind kind = Kind::none;
  uint8_t size = 0;
  int8_t base = no_base;  // or the register itself
  int8_t index = no_base;
  uint8_t scale = 1;
  Area area = Area::any;
  int64_t value = 0;  // the immediate or the displacement, with %rip added

  bool operator==(const Operand&) const = default;
};

// clang-format off
enum class Opcode : uint8_t {
  unknown, nothing, read_timer, read_random,
  move, move_signed, load_address, exchange, push, pop, leave, extend_rax, extend_into_rdx,
  move_if, set_if, copy_string, fill_string,
  jump, jump_if, call, ret, system_call,
  add, subtract, compare, increment, decrement, negate, exchange_add, compare_exchange,
  bit_and, bit_or, bit_xor, bit_not, test,
  shift_left, shift_right, shift_right_signed, rotate_left, rotate_right,
  multiply_wide, multiply_wide_signed, divide, divide_signed,
  cpuid, read_xcr0, store_mxcsr, store_x87_modes,
  add_lanes, subtract_lanes,  // of 64 bits, in which compilers also compute addresses
  // The host executes these two. The first only moves or zeroes whole bytes.
  rearrange, compute,
};
// clang-format on

struct Operation {
  Address address;
  Opcode opcode = Opcode::unknown;
  uint8_t length = 0;
  uint8_t condition = 0;  // as encoded in jcc
  bool is_repeated = false;
  bool is_watched = false;
  // For Opcode::compute.
  uint8_t inputs = 0;  // a bit for each operand
  bool reads_carry = false;
  bool has_output = true;  // the first operand
  uint16_t flags_written = 0;
  const void* host_code = nullptr;

  std::array<Operand, 3> operands;
  const char* name = "";
  // Set when they are first reached.
  Operation* next = nullptr;
  Operation* target = nullptr;
};

class OperationDecoder {
 public:
  explicit OperationDecoder(HostProcessor& host);
  OperationDecoder(const OperationDecoder&) = delete;
  OperationDecoder& operator=(const OperationDecoder&) = delete;
  ~OperationDecoder();

  Operation decode(Address address, Bytes code);

 private:
  bool read_operands(Operation& operation) const;
  void classify(Operation& operation) const;
  bool classify_by_encoding(Operation& operation) const;
  void classify_for_host(Operation& operation) const;

  HostProcessor& host_;
  csh handle_ = 0;
  cs_insn* last_ = nullptr;
  std::vector<Operand> registers_;  // by capstone's number
  std::vector<Opcode> opcodes_;     // likewise
};

}  // namespace omos::arch
