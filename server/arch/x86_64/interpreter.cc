// The interpreter's loop: jumps, calls, operands, and the instructions that move values.
#include "server/arch/x86_64/cpuid.h"
#include "server/arch/x86_64/interpreter_machine.h"

namespace omos::arch {
namespace {

using Kind = Operand::Kind;

constexpr uint16_t initial_x87_modes = 0x37f;
constexpr size_t max_call_depth = 10'000;

}  // namespace

Interpreter::Machine::Machine(TrackedMemory& memory, Address thread_pointer)
    : memory_(memory),
      arithmetic_(memory.arithmetic),
      thread_pointer_(arithmetic_.address_in_image(thread_pointer)) {}

Operation* Interpreter::Machine::operation_at(Address address) {
  if (const auto known = by_address_.find(address.value); known != by_address_.end())
    return known->second;
  const Bytes code = memory_.code_at(address);
  if (code.empty()) disqualify("jump to code that is in no file");
  Operation& operation = operations_.emplace_back(decoder_.decode(address, code));
  operation.is_watched = watched_.contains(address);
  return by_address_[address.value] = &operation;
}

Operation* Interpreter::Machine::behind(Operation& operation) {
  if (operation.next == nullptr)
    operation.next = operation_at(operation.address + operation.length);
  return operation.next;
}

// Only an indirect jump or call can lead into another module.
Operation* Interpreter::Machine::target_of(Operation& operation) {
  const Operand& operand = operation.operands[0];
  Address target{static_cast<uint64_t>(operand.value)};
  if (operand.kind != Kind::immediate) {
    const Value pointer = read(operand, 8);
    memory_.require_executable(pointer);
    target = {pointer.bits};
  }
  if (operation.target == nullptr || operation.target->address != target)
    operation.target = operation_at(target);
  return operation.target;
}

void Interpreter::Machine::enter(Operation* caller) {
  if (frames_.size() == max_call_depth) disqualify("recurse too deeply");
  push(caller != nullptr ? arithmetic_.address_in_image(caller->address + caller->length)
                         : Value{});
  frames_.push_back({caller, general_[rsp].bits});
}

// Since every return must match its call, all that lies below the stack pointer is then dead.
std::optional<Interpreter::Stop> Interpreter::Machine::return_from_call() {
  const Frame frame = frames_.back();
  const uint64_t expected =
      frame.caller != nullptr ? frame.caller->address.value + frame.caller->length : 0;
  if (general_[rsp].bits != frame.stack || pop().bits != expected)
    disqualify("throw an exception, or otherwise switch stacks");
  frames_.pop_back();
  memory_.forget({{lowest_store_}, {general_[rsp].bits}});
  lowest_store_ = general_[rsp].bits;
  current_ = frame.caller != nullptr ? behind(*frame.caller) : nullptr;
  if (frame.is_watched) return Stop::watched_return;
  return std::nullopt;
}

Interpreter::Stop Interpreter::Machine::run(uint64_t limit) {
  while (current_ != nullptr) {
    Operation& operation = *current_;
    if (operation.is_watched) {
      has_reported_watch_ = !has_reported_watch_;
      if (has_reported_watch_) return Stop::watched_function;
    }
    if (++instruction_count_ > limit) disqualify("run for too long");
    switch (operation.opcode) {
      case Opcode::jump_if:
        current_ = holds(operation.condition) ? target_of(operation) : behind(operation);
        break;
      case Opcode::jump:
        current_ = target_of(operation);
        break;
      case Opcode::call:
        current_ = target_of(operation);
        enter(&operation);
        break;
      case Opcode::ret:
        if (const std::optional<Stop> stop = return_from_call()) return *stop;
        break;
      case Opcode::system_call:
        general_[rcx] = general_[r11] = {};
        current_ = behind(operation);
        return Stop::system_call;
      default:
        execute(operation);
        current_ = behind(operation);
    }
  }
  return Stop::returned;
}

Value Interpreter::Machine::address_of(const Operand& operand) const {
  Value address{static_cast<uint64_t>(operand.value)};
  if (operand.area == Operand::Area::image) return arithmetic_.address_in_image({address.bits});
  if (operand.base != no_base) address = arithmetic_.sum(general_[operand.base], address, 1, 8);
  if (operand.index != no_base)
    address = arithmetic_.sum(address, general_[operand.index], operand.scale, 8);
  return operand.area == Operand::Area::thread ? arithmetic_.sum(thread_pointer_, address, 1, 8)
                                               : address;
}

Value Interpreter::Machine::read(const Operand& operand, unsigned size) {
  switch (operand.kind) {
    case Kind::general:
      return size == 8 ? general_[operand.base]
                       : arithmetic_.truncated(general_[operand.base], size);
    case Kind::high_byte:
      return arithmetic_.truncated(arithmetic_.shifted_right(general_[operand.base], 8, false, 8),
                                   1);
    case Kind::memory:
      return memory_.load(address_of(operand), size);
    default:
      return {static_cast<uint64_t>(operand.value) & mask_of(size)};
  }
}

void Interpreter::Machine::write(const Operand& operand, const Value& value) {
  if (operand.kind == Kind::memory) {
    const Value address = address_of(operand);
    note_store(address);
    return memory_.store(address, operand.size, value);
  }
  Value& whole = general_[operand.base];
  if (operand.size == 8)
    whole = value;
  else if (operand.size == 4)
    whole = arithmetic_.truncated(value, 4);
  else
    whole = arithmetic_.merged(whole, value, operand.kind == Kind::high_byte ? 1 : 0, operand.size);
}

void Interpreter::Machine::note_store(const Value& address) {
  if (address.origin == Origin::stack) lowest_store_ = std::min(lowest_store_, address.bits);
}

void Interpreter::Machine::push(const Value& value) {
  const Value top = arithmetic_.sum(general_[rsp], {8}, -1, 8);
  if (top.origin != Origin::stack) disqualify("throw an exception, or otherwise switch stacks");
  memory_.store(top, 8, value);
  note_store(top);
  general_[rsp] = top;
}

Value Interpreter::Machine::pop() {
  const Value value = memory_.load(general_[rsp], 8);
  general_[rsp] = arithmetic_.sum(general_[rsp], {8}, 1, 8);
  return value;
}

void Interpreter::Machine::repeat_string(const Operation& operation) {
  const auto& [to, from, unused] = operation.operands;
  const uint64_t count = operation.is_repeated ? general_[rcx].known() : 1;
  for (uint64_t index = 0; index < count; ++index) {
    write(to, read(from, to.size));
    general_[rdi] = arithmetic_.sum(general_[rdi], {to.size}, 1, 8);
    if (operation.opcode == Opcode::copy_string)
      general_[rsi] = arithmetic_.sum(general_[rsi], {to.size}, 1, 8);
  }
  if (operation.is_repeated) general_[rcx] = {};
  instruction_count_ += count / 8;
}

// Only what is part of every image's key is known.
void Interpreter::Machine::identify_processor() {
  const Value subleaf = arithmetic_.truncated(general_[rcx], 4);
  const CpuidWords words =
      keyed_cpuid(arithmetic_.truncated(general_[rax], 4).known(),
                  subleaf.is_known() ? std::optional<uint32_t>(subleaf.bits) : std::nullopt);
  constexpr std::array outputs{rax, rbx, rcx, rdx};
  for (size_t index = 0; index < outputs.size(); ++index)
    general_[outputs[index]] =
        Value::opaque(Origin::process, words.bits[index], words.outside_key[index]);
}

void Interpreter::Machine::execute(const Operation& operation) {
  const auto& [first, second, third] = operation.operands;
  switch (operation.opcode) {
    case Opcode::nothing:
      return;
    case Opcode::move:
      return write(first, read(second, second.kind == Kind::immediate ? first.size : second.size));
    case Opcode::move_signed:
      return write(first, arithmetic_.extended(read(second), second.size));
    case Opcode::load_address: {
      Operand offset = second;
      if (offset.area == Operand::Area::thread) offset.area = Operand::Area::any;
      return write(first, address_of(offset));
    }
    case Opcode::exchange: {
      const Value one = read(first);
      const Value other = read(second);
      if (second.kind == Kind::memory) write(second, one);  // before its address may change
      write(first, other);
      if (second.kind != Kind::memory) write(second, one);
      return;
    }
    case Opcode::push:
      return push(read(first, 8));
    case Opcode::pop:
      return write(first, pop());
    case Opcode::leave:
      general_[rsp] = general_[rbp];
      general_[rbp] = pop();
      return;
    case Opcode::extend_rax:
      return write(first, arithmetic_.extended(read(first, first.size / 2), first.size / 2));
    case Opcode::extend_into_rdx:
      return write({Kind::general, first.size, rdx},
                   arithmetic_.shifted_right(read(first), 8 * first.size - 1, true, first.size));
    case Opcode::move_if:
      return write(first, read(holds(operation.condition) ? second : first));
    case Opcode::set_if: {
      const std::optional<bool> truth = condition(operation.condition);
      return write(first, truth ? Value{*truth ? 1U : 0U} : Value::opaque(flags_origin_, 0, 1));
    }
    case Opcode::copy_string:
    case Opcode::fill_string:
      return repeat_string(operation);
    case Opcode::cpuid:
      return identify_processor();
    case Opcode::read_xcr0:
      if (arithmetic_.truncated(general_[rcx], 4).known() != 0) disqualify_use(Origin::process);
      general_[rax] = {enabled_register_sets() & UINT32_MAX};
      general_[rdx] = {enabled_register_sets() >> 32};
      return;
    case Opcode::store_mxcsr:
      return write(first, {bytes_.mxcsr});
    case Opcode::store_x87_modes:
      return write(first, {initial_x87_modes});
    case Opcode::add_lanes:
    case Opcode::subtract_lanes:
      return add_lanes(operation);
    case Opcode::rearrange:
    case Opcode::compute:
      return run_on_host(operation);
    case Opcode::read_timer:
      disqualify("read the clock");
    case Opcode::read_random:
      disqualify("draw random numbers");
    case Opcode::unknown:
      disqualify("use the instruction {}", operation.name);
    default:
      return compute_integer(operation);
  }
}

Interpreter::Interpreter(TrackedMemory& memory, Address thread_pointer)
    : machine_(std::make_unique<Machine>(memory, thread_pointer)) {}

Interpreter::~Interpreter() = default;

void Interpreter::call(Address function, Address stack, const std::array<Value, 3>& arguments) {
  Machine& machine = *machine_;
  machine.general_ = {};
  machine.bytes_.vectors = machine.tags_.vectors = {};
  machine.flags_ = machine.unknown_flags_ = 0;
  machine.general_[rdi] = arguments[0];
  machine.general_[rsi] = arguments[1];
  machine.general_[rdx] = arguments[2];
  machine.general_[rsp] = machine.arithmetic_.address(Origin::stack, stack.value);
  machine.lowest_store_ = stack.value;
  machine.frames_.clear();
  machine.has_reported_watch_ = false;
  machine.memory_.require_executable(machine.arithmetic_.address_in_image(function));
  machine.enter(nullptr);
  machine.current_ = machine.operation_at(function);
}

Interpreter::Stop Interpreter::run(uint64_t limit) { return machine_->run(limit); }
uint64_t Interpreter::instruction_count() const { return machine_->instruction_count_; }

uint8_t Interpreter::floating_point_flags() const { return machine_->bytes_.mxcsr ^ initial_mxcsr; }

void Interpreter::set_floating_point_flags(uint8_t flags) {
  machine_->bytes_.mxcsr = initial_mxcsr | flags;
}

void Interpreter::watch(Address function) {
  machine_->watched_.insert(function);
  if (const auto known = machine_->by_address_.find(function.value);
      known != machine_->by_address_.end())
    known->second->is_watched = true;
}

Address Interpreter::next_instruction() const { return machine_->current_->address; }

Value Interpreter::argument(size_t position) const {
  return machine_->general_[std::array{rdi, rsi, rdx, rcx, r8, r9}.at(position)];
}

void Interpreter::return_at_once(const Value& result) {
  set_result(result);
  machine_->has_reported_watch_ = false;
  machine_->current_ = &machine_->return_;
}

void Interpreter::watch_return() { machine_->frames_.back().is_watched = true; }

uint64_t Interpreter::system_call_number() const { return result().known(); }

Value Interpreter::system_call_argument(size_t position) const {
  return machine_->general_[std::array{rdi, rsi, rdx, r10, r8, r9}.at(position)];
}

Value Interpreter::result() const { return machine_->general_[rax]; }
void Interpreter::set_result(const Value& result) { machine_->general_[rax] = result; }

}  // namespace omos::arch
