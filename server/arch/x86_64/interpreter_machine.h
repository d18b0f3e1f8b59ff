// The state of an interpreted thread, and what each opcode does to it.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <unordered_map>

#include "server/arch/interpreter.h"
#include "server/arch/x86_64/operation.h"

namespace omos::arch {

class Interpreter::Machine {
 public:
  Machine(TrackedMemory& memory, Address thread_pointer);

 private:
  friend class Interpreter;

  struct Frame {
    Operation* caller;  // null for the outermost
    uint64_t stack;     // where the return address lies
    bool is_watched = false;
  };

  // interpreter.cc: the course of execution, operands, and moves.
  Stop run(uint64_t limit);
  Operation* operation_at(Address address);
  Operation* behind(Operation& operation);
  Operation* target_of(Operation& operation);
  void enter(Operation* caller);
  std::optional<Stop> return_from_call();
  void execute(const Operation& operation);
  Value address_of(const Operand& operand) const;
  Value read(const Operand& operand, unsigned size);
  Value read(const Operand& operand) { return read(operand, operand.size); }
  void write(const Operand& operand, const Value& value);
  void note_store(const Value& address);
  void push(const Value& value);
  Value pop();
  void repeat_string(const Operation& operation);
  void identify_processor();

  // interpreter_integers.cc
  void compute_integer(const Operation& operation);
  std::optional<bool> condition(unsigned code) const;  // nothing if processes may differ on it
  bool holds(unsigned code) const;
  void set_flags(const Value& result, unsigned size, uint16_t flags, uint16_t unknown);
  Value add(const Value& first, const Value& second, unsigned size);
  Value subtract(const Value& first, const Value& second, unsigned size);
  void add_or_subtract_one(const Operation& operation);
  void combine_bits(const Operation& operation);
  void shift(const Operation& operation);
  void compare_exchange(const Operation& operation);
  void multiply_wide(const Operation& operation);
  void divide(const Operation& operation);

  // interpreter_vectors.cc
  void run_on_host(const Operation& operation);
  void require_known_inputs(const Operation& operation, Bytes memory_tags);
  void add_lanes(const Operation& operation);

  TrackedMemory& memory_;
  const Arithmetic& arithmetic_;
  Value thread_pointer_;

  std::array<Value, 16> general_;
  // The vector registers and their tags. The other members only carry one instruction's operands.
  HostRegisters bytes_;
  HostRegisters tags_;
  uint16_t flags_ = 0;
  uint16_t unknown_flags_ = 0;
  Origin flags_origin_ = Origin::none;

  Operation* current_ = nullptr;
  bool has_reported_watch_ = false;
  std::vector<Frame> frames_;
  uint64_t lowest_store_ = 0;  // in the stack
  uint64_t instruction_count_ = 0;

  HostProcessor host_;
  OperationDecoder decoder_{host_};
  std::deque<Operation> operations_;
  std::unordered_map<uint64_t, Operation*> by_address_;
  Operation return_{.opcode = Opcode::ret};
  std::set<Address> watched_;
};

}  // namespace omos::arch
