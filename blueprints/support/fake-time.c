// Shifts the calendar clock so that its first reading is START, and shifts deadlines back.
#define _GNU_SOURCE
#include <mqueue.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/time.h>
#include <threads.h>
#include <time.h>

#ifndef START
#define START 0
#endif

#define REAL(name) __typeof__(name) __real_##name
REAL(clock_gettime);
REAL(clock_nanosleep);
REAL(pthread_cond_timedwait);

static const int64_t billion = 1000000000;
static const int64_t start = START;
_Static_assert(START >= 0 && START < 9000000000, "fake-time takes seconds since 1970");

static int64_t nanoseconds(clockid_t clock) {
  struct timespec now;
  __real_clock_gettime(clock, &now);
  return now.tv_sec * billion + now.tv_nsec;
}

// The faked time less the real one, in nanoseconds. The first thread to ask settles it.
static int64_t shift(void) {
  static int64_t settled = INT64_MIN;
  int64_t known = __atomic_load_n(&settled, __ATOMIC_RELAXED);
  if (known != INT64_MIN) return known;
  const int64_t own = start * billion - nanoseconds(CLOCK_REALTIME_COARSE);
  return __atomic_compare_exchange_n(&settled, &known, own, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)
             ? own
             : known;
}

// A child of fork must not settle a shift of its own.
__attribute__((constructor)) static void settle(void) { shift(); }

static int is_calendar(clockid_t clock) {
  return clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE;
}

static struct timespec faked_now(clockid_t clock) {
  const int64_t distance = shift();
  const int64_t now = nanoseconds(clock) + distance;
  return (struct timespec){now / billion, now % billion};
}

// One that is malformed, or beyond what 64 bits of nanoseconds hold, is left as it is.
static struct timespec real_deadline(clockid_t clock, struct timespec faked) {
  int64_t real = 0;
  if (!is_calendar(clock) || faked.tv_nsec < 0 || faked.tv_nsec >= billion ||
      __builtin_mul_overflow(faked.tv_sec, billion, &real) ||
      __builtin_sub_overflow(real, shift() - faked.tv_nsec, &real))
    return faked;
  return real < 0 ? (struct timespec){0} : (struct timespec){real / billion, real % billion};
}

int clock_gettime(clockid_t clock, struct timespec* now) {
  if (!is_calendar(clock)) return __real_clock_gettime(clock, now);
  *now = faked_now(clock);
  return 0;
}

time_t time(time_t* copy) {
  const time_t now = faked_now(CLOCK_REALTIME).tv_sec;
  if (copy != NULL) *copy = now;
  return now;
}

int gettimeofday(struct timeval* result, void* zone) {
  const struct timespec now = faked_now(CLOCK_REALTIME);
  *result = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
  if (zone != NULL) *(struct timezone*)zone = (struct timezone){0};
  return 0;
}

int timespec_get(struct timespec* now, int base) {
  if (base != TIME_UTC) return 0;
  *now = faked_now(CLOCK_REALTIME);
  return base;
}

int clock_nanosleep(clockid_t clock, int flags, const struct timespec* until,
                    struct timespec* left) {
  const struct timespec real = (flags & TIMER_ABSTIME) ? real_deadline(clock, *until) : *until;
  return __real_clock_nanosleep(clock, flags, &real, left);
}

// A condition variable does not tell its clock, so the one nearer to the deadline is taken.
int pthread_cond_timedwait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                           const struct timespec* until) {
  const int is_monotonic = labs(until->tv_sec - nanoseconds(CLOCK_MONOTONIC) / billion) <
                           labs(until->tv_sec - faked_now(CLOCK_REALTIME).tv_sec);
  const struct timespec real = is_monotonic ? *until : real_deadline(CLOCK_REALTIME, *until);
  return __real_pthread_cond_timedwait(condition, mutex, &real);
}

// Wraps a function whose last parameter is a deadline on `clock`. A null one means none.
#define LIST(...) __VA_ARGS__
#define UNTIL(result, name, clock, parameters, ...)                                               \
  REAL(name);                                                                                     \
  result name(LIST parameters, const struct timespec* until) {                                    \
    const struct timespec* volatile given = until; /* libc's headers claim that it is not null */ \
    const struct timespec real = given ? real_deadline(clock, *given) : (struct timespec){0};     \
    return __real_##name(__VA_ARGS__, given ? &real : given);                                     \
  }

// clang-format off
UNTIL(int, cnd_timedwait, CLOCK_REALTIME, (cnd_t* on, mtx_t* mutex), on, mutex)
UNTIL(int, mtx_timedlock, CLOCK_REALTIME, (mtx_t* on), on)
UNTIL(int, pthread_cond_clockwait, clock, (pthread_cond_t* on, pthread_mutex_t* mutex, clockid_t clock), on, mutex, clock)
UNTIL(int, pthread_mutex_timedlock, CLOCK_REALTIME, (pthread_mutex_t* on), on)
UNTIL(int, pthread_mutex_clocklock, clock, (pthread_mutex_t* on, clockid_t clock), on, clock)
UNTIL(int, pthread_rwlock_timedrdlock, CLOCK_REALTIME, (pthread_rwlock_t* on), on)
UNTIL(int, pthread_rwlock_timedwrlock, CLOCK_REALTIME, (pthread_rwlock_t* on), on)
UNTIL(int, pthread_rwlock_clockrdlock, clock, (pthread_rwlock_t* on, clockid_t clock), on, clock)
UNTIL(int, pthread_rwlock_clockwrlock, clock, (pthread_rwlock_t* on, clockid_t clock), on, clock)
UNTIL(int, pthread_timedjoin_np, CLOCK_REALTIME, (pthread_t on, void** result), on, result)
UNTIL(int, pthread_clockjoin_np, clock, (pthread_t on, void** result, clockid_t clock), on, result, clock)
UNTIL(int, sem_timedwait, CLOCK_REALTIME, (sem_t* on), on)
UNTIL(int, sem_clockwait, clock, (sem_t* on, clockid_t clock), on, clock)
UNTIL(int, mq_timedsend, CLOCK_REALTIME, (mqd_t on, const char* text, size_t size, unsigned rank), on, text, size, rank)
UNTIL(ssize_t, mq_timedreceive, CLOCK_REALTIME, (mqd_t on, char* text, size_t size, unsigned* rank), on, text, size, rank)
// clang-format on
