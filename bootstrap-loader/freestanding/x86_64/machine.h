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
constexpr char first_glibc_version[] = "GLIBC_2.2.5";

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

// Where a jump may be written over glibc's execve. Null if its code is not the expected one.
inline char* patch_site_in_execve(char* function) {
  const bool has_endbr64 = __builtin_memcmp(function, "\xf3\x0f\x1e\xfa", 4) == 0;
  char* const site = function + (has_endbr64 ? 4 : 0);
  // mov $SYS_execve, %eax; syscall
  return __builtin_memcmp(site, "\xb8\x3b\0\0\0\x0f\x05", 7) == 0 ? site : nullptr;
}

// Code that jumps to any address from a function's start, and keeps its arguments.
struct [[gnu::packed]] AbsoluteJump {
  explicit AbsoluteJump(uint64_t address) : target(address) {}

  uint8_t load[2] = {0x48, 0xb8};  // movabs $target, %rax
  uint64_t target;
  uint8_t jump[2] = {0xff, 0xe0};  // jmp *%rax
};

}  // namespace omos::bare
