// Output that calls nothing in libc, since any of its functions may be the one being watched.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static inline long system_call(long number, long first, long second, long third) {
  long result = number;
  __asm__ volatile("syscall"
                   : "+a"(result)
                   : "D"(first), "S"(second), "d"(third)
                   : "rcx", "r11", "memory");
  return result;
}

// Zeroed memory, or a negative error number.
static inline long map_memory(size_t size) {
  register long flags __asm__("r10") = MAP_PRIVATE | MAP_ANONYMOUS;
  register long fd __asm__("r8") = -1;
  register long offset __asm__("r9") = 0;
  long result = SYS_mmap;
  __asm__ volatile("syscall"
                   : "+a"(result)
                   : "D"(0L), "S"(size), "d"((long)(PROT_READ | PROT_WRITE)), "r"(flags), "r"(fd),
                     "r"(offset)
                   : "rcx", "r11", "memory");
  return result;
}

// Written by one system call, so that the lines of threads do not mix. A longer one is cut short.
struct Line {
  size_t size;
  char text[1024];
};

static inline void add_text(struct Line* line, const char* text) {
  while (*text != '\0' && line->size < sizeof line->text - 1) line->text[line->size++] = *text++;
}

static inline void add_number(struct Line* line, uint64_t number, unsigned base) {
  char digits[24];
  char* start = &digits[sizeof digits - 1];
  *start = '\0';
  do *--start = "0123456789abcdef"[number % base];
  while ((number /= base) != 0);
  add_text(line, start);
}

static inline void write_line(int fd, struct Line* line) {
  line->text[line->size++] = '\n';
  system_call(SYS_write, fd, (long)line->text, (long)line->size);
  line->size = 0;
}
