// Makes allocation number FAILING fail. A child of fork counts on from where its parent was.
#include "allocators.h"

#ifndef FAILING
#define FAILING 1
#endif
_Static_assert(FAILING >= 1, "fail-allocation takes a number, counted from 1");

static unsigned long allocations;

static int admit(size_t size, void* caller) {
  (void)size, (void)caller;
  return __atomic_add_fetch(&allocations, 1, __ATOMIC_RELAXED) != FAILING;
}
