// Wraps the C library's allocating functions. The including file defines `admit`.
#pragma once

#include <errno.h>
#include <stddef.h>

// Whether the allocation may go ahead.
static int admit(size_t size, void* caller);

static inline void* refuse(void) {
  errno = ENOMEM;
  return NULL;
}

#define WRAP(name, parameters, arguments, size)                                           \
  void* __real_##name parameters;                                                         \
  void* name parameters {                                                                 \
    return admit(size, __builtin_return_address(0)) ? __real_##name arguments : refuse(); \
  }

WRAP(malloc, (size_t size), (size), size)
WRAP(calloc, (size_t count, size_t size), (count, size), (count * size))
WRAP(realloc, (void* old, size_t size), (old, size), size)
WRAP(memalign, (size_t alignment, size_t size), (alignment, size), size)
WRAP(aligned_alloc, (size_t alignment, size_t size), (alignment, size), size)
WRAP(valloc, (size_t size), (size), size)

int __real_posix_memalign(void** result, size_t alignment, size_t size);
int posix_memalign(void** result, size_t alignment, size_t size) {
  if (!admit(size, __builtin_return_address(0))) return ENOMEM;
  return __real_posix_memalign(result, alignment, size);
}
