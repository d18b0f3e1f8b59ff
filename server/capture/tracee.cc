// The mechanics of ptrace.
#include "server/capture/tracee.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <climits>

#include "base/files.h"
#include "base/text.h"
#include "server/arch/decoder.h"
#include "server/arch/processor.h"
#include "server/image/refusal.h"

namespace omos {
namespace {

constexpr int exit_no_ptrace = 1;
constexpr int exit_unprepared = 2;
constexpr int exit_no_memory = 3;

[[noreturn]] void become_tracee(int cpu, const std::function<void()>& prepare) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  stay_on_cpu(cpu);  // the CPU's id ends up in ld.so's memory
  try {
    prepare();
  } catch (const Error& error) {
    ::_exit(error.number() == ENOMEM ? exit_no_memory : exit_unprepared);
  }
  ::closefrom(0);
  if (::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) ::_exit(exit_no_ptrace);
  arch::forbid_timer_reads();
  ::kill(::getpid(), SIGSTOP);
  ::_exit(exit_no_ptrace);
}

[[noreturn]] void refuse_lost_process() {
  refuse(Reason::build_failed, "lost the captured process: {}", std::strerror(errno));
}

// /proc may be that of an outer PID namespace, where the child's id names another process. A pidfd
// gives the id by which this /proc knows the child.
std::string proc_folder_of(pid_t child) {
  const Fd process(static_cast<int>(::syscall(SYS_pidfd_open, child, 0)));
  if (!process)
    refuse(Reason::no_ptrace, "cannot trace a child process, since pidfd_open fails: {}",
           std::strerror(errno));
  const std::vector<std::string> words =
      split(read_file(fmt::format("/proc/self/fdinfo/{}", process.get())), "\t\n");
  for (size_t index = 0; index + 1 < words.size(); ++index)
    if (words[index] == "Pid:") return "/proc/" + words[index + 1];
  refuse(Reason::no_ptrace, "cannot trace a child process, since /proc does not give its id");
}

}  // namespace

void stay_on_cpu(int cpu) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  ::sched_setaffinity(0, sizeof cpus, &cpus);
}

void Tracee::Child::end() {
  if (id <= 0) return;
  ::kill(id, SIGKILL);
  while (::waitpid(id, nullptr, 0) < 0 && errno == EINTR) continue;
  id = 0;
}

Tracee::Tracee(int cpu, const std::function<void()>& prepare) {
  child_.id = ::fork();
  if (child_.id < 0) fail_errno("cannot start a process to capture");
  if (child_.id == 0) become_tracee(cpu, prepare);
  open_memory();
}

Tracee::Tracee(pid_t copy) : child_{copy} { open_memory(); }

void Tracee::open_memory() {
  wait_for_stop();
  proc_folder_ = proc_folder_of(child_.id);
  memory_.reset(::open((proc_folder_ + "/mem").c_str(), O_RDWR | O_CLOEXEC));
  if (!memory_ || ::ptrace(PTRACE_SETOPTIONS, child_.id, nullptr,
                           PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL) != 0)
    refuse(Reason::no_ptrace, "cannot trace a child process: {}", std::strerror(errno));
}

Tracee::~Tracee() = default;

int Tracee::wait_for_stop() {
  int status = 0;
  while (::waitpid(child_.id, &status, 0) < 0)
    if (errno != EINTR) fail_errno("cannot wait for the captured process");
  if (!WIFSTOPPED(status)) {
    child_.id = 0;
    if (WIFEXITED(status) && WEXITSTATUS(status) == exit_unprepared)
      refuse(Reason::address_in_use, "the executable cannot be mapped at its address");
    if (WIFEXITED(status) && WEXITSTATUS(status) == exit_no_memory)
      throw_system_error(ENOMEM, "cannot map the executable");
    if (WIFEXITED(status) || WTERMSIG(status) == SIGSYS)
      refuse(Reason::no_ptrace, "ptrace is denied here; omosctl doctor says more");
    refuse(Reason::build_failed, "the captured process was killed by signal {}", WTERMSIG(status));
  }
  if (!registers_.fetch(child_.id))
    refuse(Reason::no_ptrace, "cannot read a child's registers: {}", std::strerror(errno));
  return WSTOPSIG(status);
}

int Tracee::resume_until_stop() {
  if (::ptrace(PTRACE_SYSCALL, child_.id, nullptr, nullptr) != 0) refuse_lost_process();
  return wait_for_stop();
}

void Tracee::store_registers() {
  if (!registers_.store(child_.id)) refuse_lost_process();
}

void Tracee::set_result(uint64_t value) {
  registers_.set_result(value);
  store_registers();
}

void Tracee::return_value(uint64_t value) {
  registers_.return_at_once(value, [this](Address word) { return read_record<uint64_t>(word); });
  store_registers();
}

int Tracee::step() {
  if (::ptrace(PTRACE_SINGLESTEP, child_.id, nullptr, nullptr) != 0) refuse_lost_process();
  return wait_for_stop();
}

Address Tracee::fault_address() const {
  siginfo_t signal{};
  if (::ptrace(PTRACE_GETSIGINFO, child_.id, nullptr, &signal) != 0) refuse_lost_process();
  return {reinterpret_cast<uint64_t>(signal.si_addr)};
}

int64_t Tracee::inject(Address syscall_site, const SystemCall& call) {
  registers_.jump(syscall_site, registers_.stack_pointer(), {});
  registers_.set_next_system_call(call.number);
  store_registers();
  if (run() != Stop::system_call) refuse_lost_process();
  return perform(call);
}

void Tracee::protect(Address syscall_site, Range pages, int protection) {
  if (pages.size() == 0) return;
  const arch::Registers before = registers_;
  if (inject(syscall_site,
             {SYS_mprotect,
              {pages.start.value, pages.size(), static_cast<uint64_t>(protection)}}) != 0)
    fail("cannot protect {:#x} in the captured process", pages.start.value);
  registers_ = before;
  store_registers();
}

// CLONE_PARENT lets this process reap the copy; CLONE_PTRACE starts it stopped and traced.
std::unique_ptr<Tracee> Tracee::fork(Address syscall_site) {
  const int64_t copy = inject(syscall_site, {SYS_clone, {CLONE_PARENT | CLONE_PTRACE | SIGCHLD}});
  if (copy < 0) throw_system_error(static_cast<int>(-copy), "cannot copy the captured process");
  return std::unique_ptr<Tracee>(new Tracee(static_cast<pid_t>(copy)));
}

void Tracee::jump(Address code, Address stack) {
  registers_.jump(code, stack, {});
  store_registers();
}

void Tracee::call(Address function, Address stack, const arch::CallArguments& arguments,
                  Address return_address) {
  registers_.call(function, stack, arguments, return_address,
                  [this](Address word, uint64_t value) { write(word, record_text(value)); });
  store_registers();
}

// Zero if the next instruction is another one, or is not mapped.
uint64_t Tracee::timer_read_size() const {
  std::array<uint8_t, arch::max_instruction_size> code{};
  const auto address = static_cast<off_t>(registers_.next_instruction().value);
  return ::pread(memory_.get(), code.data(), code.size(), address) < 0
             ? 0
             : arch::timer_read_size(code);
}

bool Tracee::is_at_timer_read() const { return timer_read_size() != 0; }

void Tracee::answer_timer_read() {
  registers_.skip_timer_read(timer_read_size());
  store_registers();
}

// Signals from outside are dropped.
Tracee::Stop Tracee::run() {
  for (;;) {
    const int signal = resume_until_stop();
    if (signal == system_call_stop) return Stop::system_call;
    if (signal == SIGTRAP) return Stop::breakpoint;
    if (signal == SIGSEGV) return Stop::fault;
    if (signal == SIGBUS || signal == SIGILL || signal == SIGFPE)
      refuse(Reason::load_failed, "the program gets signal {} while it is loaded", signal);
  }
}

SystemCall Tracee::pending_call() const { return registers_.system_call(); }

int64_t Tracee::perform(const SystemCall& call) {
  const SystemCall asked = pending_call();
  const bool altered = call != asked;
  if (altered) {
    registers_.set_system_call(call);
    store_registers();
  }
  if (resume_until_stop() != system_call_stop)
    refuse(Reason::build_failed, "system call {} was interrupted", asked.number);
  const uint64_t result = registers_.result();
  if (altered) {  // the ABI preserves the argument registers, but for one that holds the result
    registers_.set_system_call(asked);
    set_result(result);
  }
  return static_cast<int64_t>(result);
}

void Tracee::answer(int64_t result) {
  perform({UINT64_MAX, pending_call().arguments});  // the kernel skips number -1
  set_result(result);
}

void Tracee::read(Address address, std::span<uint8_t> into) const {
  while (!into.empty()) {
    const ssize_t count =
        ::pread(memory_.get(), into.data(), into.size(), static_cast<off_t>(address.value));
    if (count <= 0) refuse(Reason::unexplained, "nothing is mapped at {:#x}", address.value);
    into = into.subspan(count);
    address = address + count;
  }
}

std::string Tracee::read_string(Address address) const {
  std::string text(PATH_MAX + 1, '\0');  // a short read stops at the first unmapped page
  if (::pread(memory_.get(), text.data(), PATH_MAX, static_cast<off_t>(address.value)) <= 0)
    refuse(Reason::unexplained, "nothing is mapped at {:#x}", address.value);
  text.resize(text.find('\0'));
  return text;
}

void Tracee::write(Address address, std::string_view data) {
  if (::pwrite(memory_.get(), data.data(), data.size(), static_cast<off_t>(address.value)) !=
      static_cast<ssize_t>(data.size()))
    refuse(Reason::no_ptrace, "cannot write a child's memory: {}", std::strerror(errno));
}

}  // namespace omos
