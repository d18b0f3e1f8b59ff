"""What belongs to one process is not frozen into the image."""

import os
import subprocess
import time

import pytest
from harness import quoted
from probes import main_of, probe
from procfs import mappings

CLOCKS = """
    struct timespec fast, slow;
    struct timeval day;
    CHECK(clock_gettime(CLOCK_MONOTONIC, &fast) == 0 && gettimeofday(&day, NULL) == 0);
    CHECK(clock_getres(CLOCK_MONOTONIC, &slow) == 0 && clock_getres(CLOCK_REALTIME, &slow) == 0);
    time_t (*pointer)(time_t *) = time, library_time(void);
    time_t times[] = {time(NULL), pointer(NULL), table[0](NULL), library_time(), day.tv_sec};
    for (int i = 0; i < 5; i++) CHECK(labs(times[i] - syscall(SYS_time, NULL)) < 300);
    CHECK(pointer == table[0] && pointer == dlsym(RTLD_DEFAULT, "time"));
    printf("%lld\\n", fast.tv_sec * 1000000000LL + fast.tv_nsec);
"""

SECRETS = """
    unsigned long canary, guard, drawn, *given = (unsigned long *)getauxval(AT_RANDOM);
    __asm__("mov %%fs:0x28, %0; mov %%fs:0x30, %1" : "=r"(canary), "=r"(guard));
    CHECK(getrandom(&drawn, 8, 0) == 8 && (canary & 0xff) == 0);
    pthread_mutex_t mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    CHECK(pthread_mutex_lock(&mutex) == 0 && mutex.__data.__owner == gettid());
    unsigned long *block = malloc(32);
    free(block);  // leaves malloc's double-free key in the second word
    printf("%lx %lx %lx %lx %lx %x%x %d", canary, guard, given[0], drawn, block[1], arc4random(),
           arc4random(), getpid());
"""

THREADS = """
pthread_mutex_t *robust;
pthread_t first;
sigjmp_buf back;
void jump(int number) { siglongjmp(back, number); }
void say(void *text) { puts(text); }
void *sleeper(void *text) {
  pthread_cleanup_push(say, text);
  for (;;) pause();
  pthread_cleanup_pop(0);
}
void *heir(void *unused) {
  CHECK(pthread_join(first, NULL) == 0);
  CHECK(pthread_mutex_lock(robust) == EOWNERDEAD);
  puts("outlived the first thread");
  exit(0);
}
int main() {
  pthread_t thread;
  void *result;
  int status;
  signal(SIGUSR1, jump);
  if (!sigsetjmp(back, 1)) pthread_kill(pthread_self(), SIGUSR1), abort();
  CHECK(pthread_create(&thread, NULL, sleeper, "cancelled") == 0 && pthread_cancel(thread) == 0);
  CHECK(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
  fflush(stdout);

  pthread_mutexattr_t kind;
  pthread_mutexattr_init(&kind);
  pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
  pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
  robust = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_mutex_init(robust, &kind);
  if (fork() == 0) _exit(pthread_mutex_lock(robust));
  CHECK(wait(&status) > 0 && status == 0);
  CHECK(pthread_mutex_lock(robust) == EOWNERDEAD && pthread_mutex_consistent(robust) == 0);

  first = pthread_self();
  pthread_create(&thread, NULL, heir, NULL);
  pthread_exit(NULL);
}
"""

CHOSEN_CODE = """
    for (char **name = (char *[]){"memcpy", "strlen", "strchr", NULL}; *name; name++) {
      Dl_info place;
      char *code = dlsym(RTLD_DEFAULT, *name);
      CHECK(dladdr(code, &place));
      printf("%s %tx\\n", *name, code - (char *)place.dli_fbase);
    }
    Dl_info place;
    CHECK(dladdr(memcpy, &place));
    SHOW("%tx", (char *)memcpy - (char *)place.dli_fbase);
    SHOW("%ld", sysconf(_SC_LEVEL1_DCACHE_SIZE));
    SHOW("%ld", sysconf(_SC_MINSIGSTKSZ));
"""


@pytest.mark.parametrize("flags", [[], ["-fno-plt", "-Wl,-z,now"]], ids=["lazy", "now"])
def test_clocks_in_each_of_100_launches(shared_box, flags):
    library = probe(
        shared_box, "time_t library_time(void) { return time(NULL); }", "lib.so", *flags
    )
    source = "time_t (*const table[])(time_t *) = {time};\n" + main_of(CLOCKS)
    program = probe(shared_box, source, "program", library, *flags)
    shared_box.run(program)
    for _ in range(100):
        before = time.monotonic_ns()
        assert before <= int(shared_box.launch(program).stdout) <= time.monotonic_ns()


def test_secrets_differ_between_launches(shared_box):
    program = probe(shared_box, main_of(SECRETS), "program", "-w")

    def distinct_values(*command):
        runs = [shared_box.run(*command).stdout.split() for _ in range(5)]
        return [len(set(values)) for values in zip(*runs)]

    assert distinct_values(shared_box.omos, program) == distinct_values(program) == [5] * 7


def test_threads_cancellation_robust_mutexes_and_jumps(shared_box):
    result = shared_box.same_as_native(probe(shared_box, THREADS))
    assert result.stdout == "cancelled\noutlived the first thread\n"


def test_the_current_cpu_is_known(shared_box):
    program = probe(shared_box, main_of('printf("%d", sched_getcpu());'))
    for cpu in sorted(os.sched_getaffinity(0))[:4]:
        pinned = shared_box.launch(program, preexec_fn=lambda c=cpu: os.sched_setaffinity(0, {c}))
        assert pinned.stdout == str(cpu)


def test_tunables_choose_other_code(shared_box):
    program = probe(shared_box, main_of(CHOSEN_CODE))
    masked = {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-AVX512VL,-AVX_Fast_Unaligned_Load"}
    outputs = [shared_box.same_as_native(program, env=env).stdout for env in (None, masked, None)]
    if outputs[0] == outputs[1]:
        pytest.skip("this CPU has no AVX2 to mask")


@pytest.mark.parametrize(
    "env",
    [
        {"MALLOC_PERTURB_": "85"},
        {"GLIBC_TUNABLES": "glibc.malloc.perturb=51:glibc.pthread.rseq=0"},
        {"GLIBC_TUNABLES": "unknown=1:glibc.malloc.perturb=17", "LD_LIBRARY_PATH": "/absent"},
        {"LD_BIND_NOW": "1"},
    ],
    ids=["alias", "two", "unknown", "bind-now"],
)
def test_settings_take_effect_and_stay_in_the_environment(shared_box, env):
    body = """
        SHOW("%x", ((unsigned char *)malloc(5000))[99]);
        CHECK(sched_getcpu() >= 0);
        while (*envp) puts(*envp++);"""
    program = probe(shared_box, main_of(body))
    shared_box.same_as_native(program)
    for padding in ("", "x" * 999):
        shared_box.same_as_native(program, padding, env={"PADDING": padding} | env)


def test_writes_to_data_stay_in_their_process(shared_box):
    source = "int data = 1, zeros[99999];\n" + main_of('printf("%d %d", data++, zeros[5]++);')
    program = probe(shared_box, source)
    assert [shared_box.launch(program).stdout for _ in range(3)] == ["1 0"] * 3


@pytest.mark.parametrize("target", ["&constant", "main", "&pointer", "&_DYNAMIC", "puts"])
def test_read_only_memory_stays_so(shared_box, target):
    source = "const int constant = 1; const void *const pointer = &constant;\n"
    body = f"signal(SIGSEGV, _exit); *(volatile char *){target} = 0;"
    shared_box.same_as_native(probe(shared_box, source + main_of(body), "program", "-w"), status=11)


def test_no_concatenate_keeps_constants_out_of_executable_memory(shared_box):
    body = """printf("%p %p\\n", "constant", strerror(1)), fflush(stdout), getchar();"""
    program = probe(shared_box, main_of(body))
    script = shared_box.blueprint(f'(specialize "no-concatenate" {quoted(program)})')
    process = shared_box.start(script, stdin=subprocess.PIPE)
    addresses = [int(word, 16) for word in process.stdout.readline().split()]
    found = [
        m.permissions for m in mappings(process.pid) for a in addresses if m.start <= a < m.end
    ]
    assert found == ["r--p", "r--p"]
