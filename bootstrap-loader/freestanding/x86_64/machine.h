// x86-64 Linux with glibc: the instructions and ABI facts that the freestanding code needs.
// Include it through freestanding/machine.h.
#pragma once

#include <elf.h>
#include <sys/syscall.h>

#include <bit>
#include <cstddef>
#include <cstdint>

// Defines the entry point of a freestanding program. It calls `function` with the initial stack,
// after stepping over `room` bytes below it.
#define OMOS_ENTRY_POINT(function, room) \
  asm(".pushsection .text\n"             \
      ".globl _start\n"                  \
      "_start:\n"                        \
      "  xor %ebp, %ebp\n"               \
      "  mov %rsp, %rdi\n"               \
      "  sub $" #room                    \
      ", %rsp\n"                         \
      "  call " #function                \
      "\n"                               \
      ".popsection")

namespace omos::bare {

constexpr uint64_t page_size = 4096;
constexpr uint16_t elf_machine = EM_X86_64;
constexpr char glibc_interpreter[] = "/lib64/ld-linux-x86-64.so.2";

// A system call. Arguments that are left out are 0. Returns -errno on failure.
template <typename... Arguments>
inline long sys(long number, Arguments... arguments) {
  const long words[6] = {(long)arguments...};  // the cast takes integers and pointers alike
  register long fourth asm("r10") = words[3];
  register long fifth asm("r8") = words[4];
  register long sixth asm("r9") = words[5];
  asm volatile("syscall"
               : "+a"(number)
               : "D"(words[0]), "S"(words[1]), "d"(words[2]), "r"(fourth), "r"(fifth), "r"(sixth)
               : "rcx", "r11", "memory");
  return number;
}

// Calls `function`, which must exec or exit, in a child that shares this process's memory until
// then. Returns the child's id or -errno. The child's stack starts below the ABI's 128-byte red
// zone, so it overwrites nothing of the caller's.
template <typename Argument>
inline long call_after_vfork(void (*function)(Argument&), Argument& argument) {
  long result = SYS_vfork;
  asm volatile(
      "syscall\n"
      "test %%rax, %%rax\n"
      "jnz 1f\n"
      "add $-128, %%rsp\n"
      "and $-16, %%rsp\n"
      "call *%%rsi\n"
      "1:"
      : "+a"(result)
      : "S"(function), "D"(&argument)
      : "rcx", "r11", "cc", "memory");
  return result;
}

// With the modes in which a process starts.
inline void set_floating_point_flags(uint32_t flags) {
  const uint32_t mxcsr = 0x1f80 | flags;
  asm volatile("ldmxcsr %0" : : "m"(mxcsr));
}

// Jumps to `resume` with the registers that proto/manifest.h describes. With `traps`, it raises
// SIGTRAP first.
[[noreturn]] inline void jump_to_image(uint64_t* stack, uint64_t resume, uint64_t entry,
                                       bool traps) {
  asm volatile(
      "mov %[stack], %%rsp\n"
      "xor %%ebp, %%ebp\n"
      "test %[traps], %[traps]\n"
      "jz 1f\n"
      "int3\n"
      "1: jmp *%[resume]"
      :
      : [stack] "S"(stack), [resume] "c"(resume), [traps] "b"(traps), "a"(entry), "d"(0L)
      : "memory");
  __builtin_unreachable();
}

// Gives up all frames below `stack`, and calls `function` with it and two more arguments.
template <typename Pointer>
[[noreturn]] inline void call_from_top(void (*function)(uint64_t*, Pointer, bool), uint64_t* stack,
                                       Pointer pointer, bool flag) {
  asm volatile("mov %%rdi, %%rsp\n call *%0"
               :
               : "a"(function), "D"(stack), "S"(pointer), "d"(int{flag})
               : "memory");
  __builtin_unreachable();
}

inline uint64_t cycle_count() { return __builtin_ia32_rdtsc(); }

// How glibc hides a function pointer that it keeps in writable memory.
inline uint64_t mangle_pointer(uint64_t pointer, uint64_t guard) {
  return std::rotl(pointer ^ guard, 17);
}

// From the lowest address up.
inline void copy_bytes(void* to, const void* from, size_t size) {
  asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

inline void fill_bytes(void* to, int byte, size_t size) {
  asm volatile("rep stosb" : "+D"(to), "+c"(size) : "a"(byte) : "memory");
}

inline uint64_t thread_pointer() {
  uint64_t pointer = 0;
  asm("mov %%fs:0, %0" : "=r"(pointer));
  return pointer;
}
constexpr uint32_t rseq_signature = 0x53053053;

constexpr bool fills_slot_with_function(uint32_t relocation) {
  return relocation == R_X86_64_JUMP_SLOT || relocation == R_X86_64_GLOB_DAT;
}

// Where `code` lies at the start of a function. Null if other code is there.
template <size_t size>
const char* find_at_start(const char* function, const char (&code)[size]) {
  const bool has_endbr64 = __builtin_memcmp(function, "\xf3\x0f\x1e\xfa", 4) == 0;
  const char* const site = function + (has_endbr64 ? 4 : 0);
  return __builtin_memcmp(site, code, size - 1) == 0 ? site : nullptr;
}

// Where a jump fits into a function that only returns, and the padding behind it; or null.
inline const char* room_in_empty_function(const char* function) {
  const char* const site = find_at_start(function, "\xc3");
  const auto is_padding = [](char byte) {
    return __builtin_memchr("\x0f\x66\x90\xcc", byte, 4) != nullptr;
  };
  return site && reinterpret_cast<uint64_t>(function) % 16 == 0 && is_padding(site[1]) ? site
                                                                                       : nullptr;
}

struct [[gnu::packed]] CallInstruction {
  static constexpr uint8_t call = 0xe8, jump = 0xe9;

  uint8_t opcode = call;
  int32_t distance = 0;  // from its own end
};

// ld.so's entry point is `mov %rsp, %rdi; call _dl_start`. That function loads and relocates the
// program, and returns its entry point to the code behind the call, which runs the constructors.
struct InterpreterEntry {
  explicit InterpreterEntry(const char* entry) {
    const char* const site = find_at_start(entry, "\x48\x89\xe7\xe8");
    if (!site) return;
    const auto* const call = reinterpret_cast<const CallInstruction*>(site + 3);
    resume = reinterpret_cast<uint64_t>(call + 1);
    load_program = std::bit_cast<uint64_t (*)(uint64_t*)>(resume + call->distance);
  }

  uint64_t (*load_program)(uint64_t* stack) = nullptr;  // null if the code is another
  uint64_t resume = 0;
};

// glibc's execve starts `mov $SYS_execve, %eax; syscall`. Returns where that `mov` is, or null.
inline const char* call_site_in_execve(const char* function) {
  return find_at_start(function, "\xb8\x3b\0\0\0\x0f\x05");
}

// Defines `name`, which may be called in the place of that `mov`. It first calls `function` with
// execve's arguments.
#define OMOS_EXECVE_PROLOGUE(name, function)           \
  asm(".pushsection .text\n" #name                     \
      ":\n"                                            \
      "  push %rdi; push %rsi; push %rdx; push %rdx\n" \
      "  call " #function                              \
      "\n"                                             \
      "  pop %rdx; pop %rdx; pop %rsi; pop %rdi\n"     \
      "  mov $59, %eax\n"                              \
      "  ret\n"                                        \
      ".popsection")

}  // namespace omos::bare
