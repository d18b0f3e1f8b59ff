// A forked child under ptrace: its registers, memory and system calls.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/address.h"
#include "base/bytes.h"
#include "base/fd.h"
#include "server/arch/registers.h"

namespace omos {

using arch::SystemCall;

void stay_on_cpu(int cpu);  // for the calling thread

class Tracee {
 public:
  enum class Stop { system_call, breakpoint, fault };
  static constexpr int system_call_stop = SIGTRAP | 0x80;

  // The child runs `prepare` and stops. It stays on `cpu`, and faults if it reads the timer.
  Tracee(int cpu, const std::function<void()>& prepare);
  Tracee(const Tracee&) = delete;
  Tracee& operator=(const Tracee&) = delete;
  ~Tracee();

  // A copy of the process, which shares its pages until either writes them. `syscall_site` is the
  // address of a system call instruction.
  std::unique_ptr<Tracee> fork(Address syscall_site);
  int64_t inject(Address syscall_site, const SystemCall& call);
  void protect(Address syscall_site, Range pages, int protection);  // keeps the registers

  // These two clear the general registers.
  void jump(Address code, Address stack);
  void call(Address function, Address stack, const arch::CallArguments& arguments,
            Address return_address);
  void set_result(uint64_t value);  // of the function that has just returned
  // Leaves a function at its first instruction.
  void return_value(uint64_t value);
  // The lower level of run: gives the signal that stopped the process, or system_call_stop.
  int resume_until_stop();
  int step();
  Address fault_address() const;
  bool is_at_timer_read() const;
  void answer_timer_read();  // with zero
  // After Stop::system_call, exactly one of perform and answer must follow.
  Stop run();
  SystemCall pending_call() const;
  int64_t perform(const SystemCall& call);
  void answer(int64_t result);
  const arch::Registers& registers() const { return registers_; }

  void read(Address address, std::span<uint8_t> into) const;
  std::string read_string(Address address) const;
  void write(Address address, std::string_view data);  // also to read-only pages
  template <typename T>
  T read_record(Address address) const {
    T record;
    read(address, {reinterpret_cast<uint8_t*>(&record), sizeof record});
    return record;
  }

 private:
  // The process, reaped on destruction even if the constructor throws.
  struct Child {
    pid_t id = 0;
    void end();
    ~Child() { end(); }
  };

  explicit Tracee(pid_t copy);
  void open_memory();
  int wait_for_stop();
  void store_registers();
  uint64_t timer_read_size() const;

  Child child_;
  std::string proc_folder_;
  Fd memory_;
  arch::Registers registers_;
};

}  // namespace omos
