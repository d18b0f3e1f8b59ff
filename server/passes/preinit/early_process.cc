// Serves the interpreter's stops: system calls, and the entries and returns of hooked functions.
#include "server/passes/preinit/early_process.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>

#include "server/passes/preinit/initializers.h"
#include "server/passes/preinit/string_functions.h"

namespace omos {
namespace {

using arch::disqualify;
using arch::Origin;
using arch::Value;

// About where ld.so's own frames end.
constexpr Address frames_start{ImageMemory::argc_address.value - 0x60};

// For one library. They take the interpreter about a second, and ten.
constexpr uint64_t usual_instruction_limit = 30'000'000;
constexpr uint64_t raised_instruction_limit = 300'000'000;

Address thread_pointer_of(const Capture& capture) {
  for (const launch::Call& call : capture.calls)
    if (arch::sets_thread_pointer({call.number, {call.arguments[0]}})) return {call.arguments[1]};
  disqualify("run without a thread pointer");
}

// A launch that sets an assumed variable must ask the daemon a second time, for another image.
bool is_often_set(std::string_view name) {
  constexpr std::string_view prefixes[] = {
      "HOME", "PATH", "USER", "LOGNAME", "SHELL", "PWD",   "TERM", "COLOR", "DISPLAY", "WAYLAND_",
      "LANG", "LC_",  "TZ",   "TMP",     "XDG_",  "DBUS_", "LD_",  "OMP_",  "SSH_",    "NO_COLOR"};
  return std::ranges::any_of(prefixes,
                             [&](std::string_view start) { return name.starts_with(start); });
}

// Not a version that is kept for old programs, as one of memcpy is.
std::optional<DynamicSymbol> default_definition(const ElfModule& elf, std::string_view name) {
  for (const uint32_t index : elf.find_symbols(name))
    if (DynamicSymbol symbol = elf.symbol(index); symbol.is_defined() && !symbol.version_hidden)
      return symbol;
  return std::nullopt;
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
    case SYS_brk:
      disqualify("move the break");
    default:
      disqualify("make system call {}", number);
  }
}

}  // namespace

EarlyProcess::EarlyProcess(Capture& capture, ModuleFiles& files,
                           std::set<std::string> set_variables)
    : capture_(capture),
      module_files_(files),
      libc_(*capture.image.libc()),
      set_variables_(std::move(set_variables)),
      memory_(capture),
      interpreter_(memory_, thread_pointer_of(capture)) {
  hook_libc();
  errno_ = run(libc_.address_of("__errno_location"), {});
  reserve_what_libc_sets();
}

void EarlyProcess::hook(Address function, std::function<void()> action) {
  if (function == Address{}) return;
  hooks_[function] = std::move(action);
  interpreter_.watch(function);
}

void EarlyProcess::forbid_call(Address function, const std::string& reason) {
  hook(function, [reason] { throw arch::Disqualified(reason); });
}

void EarlyProcess::hook_libc() {
  for (const StringFunction& function : string_functions()) {
    const std::optional<DynamicSymbol> symbol = default_definition(*libc_.elf, function.name);
    if (!symbol) continue;
    const Address address = libc_.base + symbol->value;
    hook(symbol->type == STT_GNU_IFUNC ? capture_.image.resolve_ifunc(address) : address,
         [this, &function] {
           interpreter_.return_at_once(function.run(
               {memory_,
                {interpreter_.argument(0), interpreter_.argument(1), interpreter_.argument(2)}}));
         });
  }
  hook(libc_.address_of("getenv"), [this] { serve_getenv(); });
  hook(libc_.address_of("getauxval"), [this] {
    // No image is used for a program that runs with more privilege than its caller.
    const uint64_t type = interpreter_.argument(0).known();
    if (type == AT_SECURE || type == AT_PAGESZ)
      interpreter_.return_at_once({type == AT_PAGESZ ? page_size : 0});
  });
  forbid_call(libc_.address_of("dlopen"), "call dlopen");
  for (const char* name : {"malloc", "calloc", "memalign", "aligned_alloc"})
    hook(libc_.address_of(name), [this] { enter_allocator(0); });
  for (const char* name : {"posix_memalign", "malloc_trim"})
    hook(libc_.address_of(name), [this] { enter_allocator(std::nullopt); });
  hook(libc_.address_of("realloc"),
       [this] { enter_allocator(block_at(interpreter_.argument(0)).size()); });
  hook(libc_.address_of("free"), [this] {
    // Its pointers stay, since careless code may still read them.
    memory_.forget(block_at(interpreter_.argument(0)), Origin::image);
    enter_allocator(std::nullopt);
  });
}

// libc's own constructors store the arguments, so they run at launch, and what they write is
// theirs.
void EarlyProcess::reserve_what_libc_sets() {
  const auto on_stack = [&](uint64_t offset) {
    return memory_.arithmetic.address(Origin::stack, ImageMemory::argc_address.value + offset);
  };
  const std::vector<Range> written = memory_.writes_of([&] {
    memory_.store(on_stack(8), 8, on_stack(64));  // argv[0], an empty text
    for (const Address function : initializers_of(capture_.image, libc_))
      run(function, {Value{1}, on_stack(8), on_stack(24)});
  });
  for (const Range bytes : written) memory_.reserve_for_launch(bytes, Origin::arguments);
}

Value EarlyProcess::run(Address function, const std::array<Value, 3>& arguments) {
  using Stop = arch::Interpreter::Stop;
  allocation_.reset();
  memory_.arithmetic.is_in_allocator = false;
  interpreter_.call(function, frames_start, arguments);
  for (;;) {
    switch (interpreter_.run(instruction_limit_)) {
      case Stop::returned:
        return interpreter_.result();
      case Stop::system_call:
        interpreter_.set_result(serve_system_call());
        break;
      case Stop::watched_function:
        hooks_.at(interpreter_.next_instruction())();
        break;
      case Stop::watched_return:
        leave_allocator();
    }
  }
}

void EarlyProcess::construct(const std::vector<Address>& functions, bool is_asked_for) {
  const Range old_heap = memory_.heap;
  const std::set<std::string> old_variables = unset_variables_;
  const uint8_t old_flags = interpreter_.floating_point_flags();
  is_asked_for_ = is_asked_for;
  const uint64_t start = interpreter_.instruction_count();
  instruction_limit_ = start + (is_asked_for ? raised_instruction_limit : usual_instruction_limit);
  progress_ = {};
  files_.emplace(interpreter_, memory_, module_files_);
  const Value argument = Value::opaque(Origin::arguments, 0);
  try {
    for (const Address function : functions) {
      run(function, {argument, argument, argument});
      progress_ = {progress_.functions + 1, interpreter_.instruction_count() - start};
    }
    if (files_->has_open_files()) disqualify("keep a file open");
    repairs_.update(memory_, memory_.pages_written());
    memory_.commit();
  } catch (const arch::Disqualified&) {
    memory_.roll_back();
    memory_.heap = old_heap;
    unset_variables_ = old_variables;
    interpreter_.set_floating_point_flags(old_flags);
    throw;
  }
}

void EarlyProcess::serve_getenv() {
  const std::string name = read_text(memory_, interpreter_.argument(0));
  if (set_variables_.contains(name) || name.find('=') != std::string::npos)
    disqualify("read the variable {}, which is set", name);
  if (!is_asked_for_ && is_often_set(name)) disqualify("read the variable {}", name);
  if (!name.empty()) unset_variables_.insert(name);
  interpreter_.return_at_once({});
}

// The word in front of a block holds its size, with that word, and three flags.
Range EarlyProcess::block_at(const Value& pointer) {
  if (pointer.is_known() && pointer.bits == 0) return {};
  const uint64_t size = memory_.load(memory_.arithmetic.sum(pointer, {8}, -1, 8), 8).known() & ~7UL;
  const Address start{pointer.bits};
  if (!memory_.heap.contains(start) || size - 8 > memory_.heap.end - start) disqualify("crash");
  return {start, start + size - 8};
}

void EarlyProcess::enter_allocator(std::optional<uint64_t> kept_size) {
  if (allocation_) return;
  allocation_ = {kept_size, memory_.load(errno_, sizeof(int))};
  memory_.arithmetic.is_in_allocator = true;
  interpreter_.watch_return();
}

// A new block's contents are indeterminate, so the links and pointers that it held are dropped.
void EarlyProcess::leave_allocator() {
  const Range block = allocation_->kept_size ? block_at(interpreter_.result()) : Range{};
  if (block.size() > allocation_->kept_size.value_or(0))
    memory_.forget({block.start + *allocation_->kept_size, block.end});
  if (allocation_->has_failed_call) memory_.store(errno_, sizeof(int), allocation_->old_errno);
  allocation_.reset();
  memory_.arithmetic.is_in_allocator = false;
}

Value EarlyProcess::serve_system_call() {
  const uint64_t number = interpreter_.system_call_number();
  if (allocation_ || is_trimming_) return serve_allocator(number);
  if (number == SYS_futex) {
    const Value command = memory_.arithmetic.truncated(interpreter_.system_call_argument(1), 4);
    if ((command.known() & FUTEX_CMD_MASK) == FUTEX_WAKE)
      return {};  // as pthread_once wakes nobody
  }
  if (!FileCalls::serves(number)) disqualify_call(number);
  if (!is_asked_for_) disqualify("use files");
  return {static_cast<uint64_t>(files_->serve())};
}

// The break stays each process's own. With brk refused, malloc takes its heap from mmap. With the
// mapping of a single block refused, it takes that block from the heap.
Value EarlyProcess::serve_allocator(uint64_t number) {
  const Value first = interpreter_.system_call_argument(0);
  const bool after_refused_break = std::exchange(break_was_refused_, false);
  if (is_trimming_ && allocation_ && number == SYS_brk) {
    if (first.bits != 0) memory_.heap.end = {first.bits};
    return memory_.arithmetic.address_in_image(memory_.heap.end);
  }
  if (is_trimming_ && (number == SYS_brk || number == SYS_madvise)) return {};
  if (number == SYS_getrandom && interpreter_.system_call_argument(1).known() == 8) {
    memory_.store(first, 8, Value::exact(Origin::malloc_key, 0x9e37'79b9'7f4a'7c15));
    return {8};
  }
  if (FileCalls::serves(number)) disqualify("use files");
  if (is_trimming_ || (number != SYS_brk && number != SYS_mmap)) disqualify_call(number);
  allocation_->has_failed_call = true;
  if (number == SYS_brk) {
    break_was_refused_ = first.bits != 0;
    return {};
  }
  if (after_refused_break) return map_heap();
  if (!is_asked_for_)
    disqualify("allocate a large block, which free would give back to the kernel");
  return {-uint64_t{ENOMEM}};
}

Value EarlyProcess::map_heap() {
  const uint64_t size = interpreter_.system_call_argument(1).known();
  const uint64_t room = capture_.heap_limit - memory_.heap.end;
  if (size > room || room - size < max_table_size + page_size) disqualify("allocate too much");
  return memory_.arithmetic.address_in_image(
      std::exchange(memory_.heap.end, memory_.heap.end + align_up(size, page_size)));
}

// For this one call the heap's end passes for the break. brk(0) then makes libc forget it again.
void EarlyProcess::trim_heap() {
  if (memory_.heap.size() == 0) return;
  instruction_limit_ = UINT64_MAX;
  is_trimming_ = true;
  for (const char* name : {"malloc_trim", "brk"}) run(libc_.address_of(name), {});
  is_trimming_ = false;
  repairs_.update(memory_, memory_.pages_written());
  memory_.commit();
}

void EarlyProcess::keep_in_image() {
  repairs_.apply(memory_, capture_);
  capture_.unset_variables = unset_variables_;
  capture_.floating_point_flags = interpreter_.floating_point_flags();
}

}  // namespace omos
