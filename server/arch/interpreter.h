// Interprets functions of an image, and follows how each value would differ in another process.
//
// A branch, or an address, that would differ disqualifies the function, as does an instruction that
// is not known here. So a function that returns has taken the course that it takes in any process.
#pragma once

#include <memory>

#include "server/arch/tracked_memory.h"

namespace omos::arch {

class Interpreter {
 public:
  enum class Stop { returned, system_call, watched_function, watched_return };

  Interpreter(TrackedMemory& memory, Address thread_pointer);
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;
  ~Interpreter();

  // Prepares a call on an empty stack that ends at `stack`.
  void call(Address function, Address stack, const std::array<Value, 3>& arguments);
  // Disqualifies once instruction_count() passes `limit`.
  Stop run(uint64_t limit);
  uint64_t instruction_count() const;
  // Those that fetestexcept reads, such as that for a rounded result. They last from call to call.
  uint8_t floating_point_flags() const;
  void set_floating_point_flags(uint8_t flags);

  void watch(Address function);
  // After Stop::watched_function. The function runs on, unless it is made to return.
  Address next_instruction() const;
  Value argument(size_t position) const;  // below 6
  void return_at_once(const Value& result);
  void watch_return();

  // After Stop::system_call, which set_result answers.
  uint64_t system_call_number() const;
  Value system_call_argument(size_t position) const;

  Value result() const;
  void set_result(const Value& result);

 private:
  class Machine;
  std::unique_ptr<Machine> machine_;
};

}  // namespace omos::arch
