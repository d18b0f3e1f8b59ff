// The arguments, the environment, the vDSO and the processor's timer all fault in a trial, and
// each system call is refused unless its effect is part of the image or of its key.
#include "server/passes/preinit/trial.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "server/arch/decoder.h"

namespace omos {
namespace {

constexpr int max_steps = 3000;

template <typename... Args>
[[noreturn]] void disqualify(fmt::format_string<Args...> format, Args&&... args) {
  throw Disqualified(fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] void disqualify_call(uint64_t number) {
  if (arch::reads_clock(number)) disqualify("read the clock");
  switch (number) {
    case SYS_getrandom:
      disqualify("draw random numbers");
    case SYS_getpid:
    case SYS_gettid:
    case SYS_getppid:
      disqualify("ask for a process id");
    case SYS_rt_sigaction:
    case SYS_rt_sigprocmask:
    case SYS_clone:
    case SYS_clone3:
      disqualify("set up signals, threads or processes");
    case SYS_mmap:
      disqualify("map memory");
    default:
      disqualify("make system call {}", number);
  }
}

}  // namespace

arch::CallArguments Trial::main_arguments() const {
  arch::CallArguments arguments{0, initial_stack_.stack_pointer().value + 8, 0};
  for (const ProcessValue& known : initial_stack_.process_values()) {
    if (known.source == launch::Source::argument_count) arguments[0] = known.value;
    if (known.source == launch::Source::environment) arguments[2] = known.value;
  }
  return arguments;
}

// Frames start a page below the arguments, at the same distance from them in both initial stacks.
void Trial::enter(Address function, const arch::CallArguments& arguments) {
  process->call(function, initial_stack_.stack_pointer() - page_size, arguments, rules_.breakpoint);
}

bool Trial::has_returned() const { return process->registers().breakpoint() == rules_.breakpoint; }

uint64_t Trial::call_libc(Address function, const arch::CallArguments& arguments) {
  in_libc_ = true;
  enter(function, arguments);
  run_to_return();
  in_libc_ = false;
  return process->registers().result();
}

void Trial::construct(Address function) {
  const arch::ProcessorModes modes = process->processor_modes();
  enter(function, main_arguments());
  if (initial_stack_.variant() != 0 || steps_past_argument_count()) run_to_return();
  if (break_was_refused_) disqualify("move the break");
  if (!open_files_.empty()) disqualify("keep a file open");
  if (process->processor_modes() != modes) disqualify("change the processor's modes");
}

// A constructor gets argc in a register, and reading a register cannot be made to fault. So this
// steps through its first instructions instead. False if the function has returned meanwhile.
bool Trial::steps_past_argument_count() {
  arch::Decoder decoder;
  for (int steps = 0; steps < max_steps; ++steps) {
    const Address next = process->registers().next_instruction();
    if (next == rules_.breakpoint) return false;
    std::array<uint8_t, arch::max_instruction_size> code{};
    try {
      process->read(next, code);
    } catch (const Error&) {
      disqualify("jump to {:#x}, where nothing is", next.value);
    }
    const arch::ArgumentUse use = decoder.first_argument_use(code);
    if (use == arch::ArgumentUse::overwritten) return true;
    if (use == arch::ArgumentUse::system_call)
      disqualify_call(process->registers().next_system_call());
    if (use == arch::ArgumentUse::read || next == rules_.getenv || rules_.unsettled.contains(next))
      disqualify("read the arguments");
    if (const int signal = process->step(); signal != SIGTRAP) serve_signal(signal);
  }
  disqualify("may read the arguments");
}

void Trial::run_to_return() {
  for (;;) {
    const int signal = process->resume_until_stop();
    if (signal == Tracee::system_call_stop)
      serve(process->pending_call());
    else if (signal == SIGTRAP && has_returned())
      return;
    else if (signal == SIGTRAP)
      serve_breakpoint();
    else
      serve_signal(signal);
  }
}

void Trial::serve_signal(int signal) {
  if (signal == SIGSTOP || signal == SIGCONT) return;  // the daemon pauses busy workers
  if (signal != SIGSEGV) disqualify("raise signal {}", signal);
  const Address address = process->fault_address();
  if (initial_stack_.arguments().contains(address))
    disqualify("read the arguments or the environment");
  if (initial_stack_.vdso().contains(address))
    disqualify("read the clock, or otherwise call the vDSO");
  for (const ImageModule& module : rules_.image.modules)
    if (module.span.contains(address) || module.split_data.contains(address))
      disqualify("use {}, which is in use at launch", module.path);
  disqualify("read the clock, or crash");  // a forbidden read of the timer gives no address
}

void Trial::serve_breakpoint() {
  const Address address = process->registers().breakpoint();
  if (const auto function = rules_.unsettled.find(address); function != rules_.unsettled.end())
    disqualify("call {}, whose state an earlier library may change at launch", function->second);
  if (address != rules_.getenv) disqualify("raise SIGTRAP");
  serve_getenv();
}

void Trial::serve_getenv() {
  const std::string name = process->read_string({process->registers().argument(0)});
  if (rules_.set_variables.contains(name) || name.find('=') != std::string::npos)
    disqualify("read the variable {}, which is set", name);
  if (!name.empty()) unset_variables.insert(name);
  process->return_value(0);
}

// With brk refused, malloc takes its heap from mmap, and the break stays each process's own. No
// other mapping is kept: mremap or madvise would later treat a region file as anonymous memory.
void Trial::serve(const SystemCall& call) {
  const auto& argument = call.arguments;
  const bool after_refused_break = std::exchange(break_was_refused_, false);
  if (after_refused_break && call.number != SYS_mmap) disqualify("move the break");
  if (call.number == SYS_brk) {
    break_was_refused_ = argument[0] != 0;
    process->answer(0);
  } else if (call.number == SYS_mmap && after_refused_break && argument[0] == 0 &&
             argument[2] == (PROT_READ | PROT_WRITE) &&
             argument[3] == (MAP_PRIVATE | MAP_ANONYMOUS)) {
    if (argument[1] > rules_.heap_limit - heap_top) disqualify("allocate too much");
    if (process->perform({SYS_mmap,
                          {heap_top.value, argument[1], argument[2],
                           argument[3] | MAP_FIXED_NOREPLACE, UINT64_MAX}}) < 0)
      disqualify("allocate too much");
    heap_top = heap_top + align_up(argument[1], page_size);
  } else if (call.number == SYS_futex && (argument[1] & FUTEX_CMD_MASK) == FUTEX_WAKE) {
    process->answer(0);  // pthread_once wakes nobody
  } else if (call.number == SYS_getrandom && in_libc_ && argument[1] == 8) {
    process->write({argument[0]}, record_text(initial_stack_.random_word(0)));
    process->answer(8);
  } else {
    serve_file(call);
  }
}

void Trial::note_path(InputKind kind, uint64_t address) {
  const std::string path = process->read_string({address});
  if (!path.starts_with('/')) disqualify("read {}, a relative path", path);
  const FileStamp stamp = stamp_of(path);
  const std::string real = stamp.present() ? real_path(path) : path;
  for (const char* changing : {"/proc/", "/sys/", "/dev/"})
    if (path.starts_with(changing) || real.starts_with(changing)) disqualify("read {}", path);
  if (kind == InputKind::content && stamp.present() && !S_ISREG(stamp.mode))
    disqualify("open {}, which is no regular file", path);
  rules_.files.note(kind, path);
}

void Trial::serve_file(const SystemCall& call) {
  const auto& argument = call.arguments;
  if (const SystemCall common = arch::in_common_form(call);
      common.number == SYS_faccessat && common.arguments[2] == F_OK) {
    note_path(InputKind::presence, common.arguments[1]);
    process->perform(call);
    return;
  }
  if (call.number == SYS_openat) {
    if ((argument[2] & ~uint64_t{O_CLOEXEC | O_NOCTTY}) != O_RDONLY)
      disqualify("open a file for more than reading");
    note_path(InputKind::content, argument[1]);
    if (const int64_t fd = process->perform(call); fd >= 0) open_files_.insert(fd);
    return;
  }
  const bool is_status = call.number == SYS_fstat ||
                         (call.number == SYS_newfstatat && (argument[3] & AT_EMPTY_PATH) != 0);
  if (!is_status && call.number != SYS_read && call.number != SYS_pread64 &&
      call.number != SYS_lseek && call.number != SYS_close)
    disqualify_call(call.number);
  if (!open_files_.contains(argument[0]))
    disqualify("use descriptor {}", static_cast<int>(argument[0]));
  if (call.number == SYS_close) open_files_.erase(argument[0]);
  if (process->perform(call) != 0 || !is_status || initial_stack_.variant() == 0) return;
  // The image is rebuilt only if the file's content changes. So the second trial is shown other
  // values for the rest of its status: a constructor that keeps one then differs between the two.
  const Address buffer{argument[call.number == SYS_fstat ? 1 : 2]};
  auto status = process->read_record<struct stat>(buffer);
  status.st_dev = ~status.st_dev;
  status.st_ino = ~status.st_ino;
  status.st_atim = status.st_mtim = status.st_ctim = {1, 1};
  process->write(buffer, record_text(status));
}

}  // namespace omos
