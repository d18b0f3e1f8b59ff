"""The installed interposers, on stock programs and under threads and fork."""

import signal

import pytest
from harness import require

# Four threads, then a child, each call malloc a known number of times.
BUSY = """#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
void* worker(void* count) {
  for (long i = 0; i < (long)count; i++) free(malloc(10));
  return 0;
}
int main(int argc, char** argv) {
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, worker, (void*)500);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
  if (vfork() == 0) _exit(0);
  int child = fork();
  if (child == 0) { worker((void*)7); _exit(0); }
  waitpid(child, 0, 0);
  printf("%d %d %g %d %d %d %g", getpid(), child, pow(argc + 1, 0.5), 4, 5, 6, 7.5);
}"""

PRELOAD_COUNTER = """#include <stdio.h>
#include <unistd.h>
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void*, size_t);
static long calls, bytes;
static void count(size_t size) { __sync_fetch_and_add(&calls, 1); __sync_fetch_and_add(&bytes, size); }
void* malloc(size_t size) { count(size); return __libc_malloc(size); }
void* calloc(size_t n, size_t size) { count(n * size); return __libc_calloc(n, size); }
void* realloc(void* old, size_t size) { count(size); return __libc_realloc(old, size); }
__attribute__((destructor)) static void report(void) {
  long seen[] = {calls, bytes};
  FILE* file = fopen("preload.txt", "w");
  fprintf(file, "%ld %ld", seen[0], seen[1]);
  fclose(file);
}"""


@pytest.fixture
def box(shared_box):
    return shared_box


@pytest.fixture
def busy(box):
    return box.compile(BUSY, "busy", "-rdynamic", "-lm")


def run_with(box, blueprints, *command, **options):
    return box.ctl(
        "run", *(word for b in blueprints for word in ("--with", b)), *command, **options
    )


def rows(path):
    return [line.split("\t") for line in path.read_text().splitlines()]


def test_count_allocations_by_process_module_and_symbol(box, busy):
    (box.dir / "reports").mkdir()
    result = run_with(box, ["count-allocations"], busy, env={"OMOS_REPORT_DIR": "reports"})
    parent, child = (
        box.dir / f"reports/allocations.{pid}.txt" for pid in result.stdout.split()[:2]
    )
    assert rows(parent)[1] == ["2000", "20000", str(busy), "worker"]
    assert rows(child)[1:] == [["7", "70", str(busy), "worker"]]
    assert set((box.dir / "reports").iterdir()) == {parent, child}


def test_a_report_path_that_is_too_long_harms_no_other_file(box):
    folder = box.dir
    while len(str(folder)) < 800:
        folder /= "d" * 100
    # The first 1,023 bytes of the report's path, which begins with one more slash.
    bystander = box.write(folder / ("f" * (1021 - len(str(folder)))), "kept")
    result = run_with(box, ["count-allocations"], "true", env={"OMOS_REPORT_DIR": f"{bystander}s"})
    assert bystander.read_text() == "kept"
    assert "so long a path" in result.stderr


@pytest.mark.parametrize("stock", [False, True])
def test_count_allocations_agrees_with_a_preloaded_counter(box, stock):
    numbers = box.write("numbers", "".join(f"{n * 7 % 100}\n" for n in range(100)))
    own = '#include <string.h>\nint main() { for (int i = 0; i < 99; i++) strdup(&"abcd"[i % 4]); }'
    command = (
        [require("sed"), "s/1.*/&&/", numbers]
        if stock
        else [box.compile(own, "own", "-fno-builtin")]
    )
    native = box.run(*command, env={"LD_PRELOAD": box.compile(PRELOAD_COUNTER, "counter.so")})
    assert run_with(box, ["count-allocations"], *command).stdout == native.stdout
    (report,) = box.dir.glob("allocations.*.txt")
    totals = [sum(int(row[column]) for row in rows(report)[1:]) for column in (0, 1)]
    assert totals == [int(word) for word in (box.dir / "preload.txt").read_text().split()]
    assert totals[0] >= 99


def test_count_calls_and_trace_calls_stack_and_keep_the_arguments(box, busy):
    blueprints = ['(count-calls "^(malloc|pow)$")', '(trace-calls "^(malloc|pow|printf|vfork)$")']
    result = run_with(box, blueprints, busy)
    parent, child, *printed = result.stdout.split()
    assert printed == ["1.41421", "4", "5", "6", "7.5"]
    counts = {name: int(calls) for calls, name in rows(box.dir / f"calls.{parent}.txt")}
    assert rows(box.dir / f"calls.{child}.txt") == [["7", "malloc"]]
    trace = [line.split() for line in result.stderr.splitlines()]
    assert counts["pow"] == 1 and counts["malloc"] >= 2000
    assert sum(name == "malloc" for _, name in trace) == counts["malloc"] + 7
    assert len({thread for thread, _ in trace}) == 6


def test_every_function_of_a_stock_program_can_be_wrapped(box):
    command = [require("ls"), "-ld", "/usr"]
    assert run_with(box, ['(count-calls ".")'], *command).stdout == box.run(*command).stdout
    (report,) = box.dir.glob("calls.*.txt")
    assert ["1", "__libc_start_main"] in rows(report)
    assert "] getopt_long\n" in run_with(box, ['(trace-calls "^get")'], *command).stderr


def test_fail_allocation(box):
    program = box.compile(
        "#include <errno.h>\n#include <stdlib.h>\nint main(void) { int failed = 0;"
        "for (int i = 1; i < 6; i++) if (!malloc(1) && errno == ENOMEM) failed = failed * 10 + i;"
        "return failed; }"
    )
    run_with(box, ["(fail-allocation 3)"], program, status=3)
    # The last thing that cat allocates is its buffer.
    run_with(box, ["count-allocations"], "cat", "-n", env={"LANG": "C"})
    (report,) = box.dir.glob("allocations.*.txt")
    last = sum(int(row[0]) for row in rows(report)[1:])
    result = run_with(box, [f"(fail-allocation {last})"], "cat", "-n", env={"LANG": "C"}, status=1)
    assert "memory exhausted" in result.stderr
    assert "counted from 1" in run_with(box, ["(fail-allocation 0)"], program, status=126).stderr


def test_fake_time_in_threads_children_and_deadlines(box):
    program = box.compile(
        """#include <pthread.h>
        #include <stdio.h>
        #include <sys/time.h>
        #include <sys/wait.h>
        #include <unistd.h>
        void* day(void* _) { printf("%ld ", time(0) / 86400); fflush(stdout); return 0; }
        int main(void) {
          if (fork() == 0) return day(0) != 0;
          wait(0);
          pthread_t thread;
          pthread_create(&thread, 0, day, 0);
          pthread_join(thread, 0);
          struct timeval now;
          gettimeofday(&now, 0);
          pthread_cond_t never = PTHREAD_COND_INITIALIZER;
          pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
          pthread_mutex_lock(&mutex);
          pthread_cond_timedwait(&never, &mutex, &(struct timespec){now.tv_sec, now.tv_usec * 1000});
          printf("%ld", now.tv_sec / 86400);
        }"""
    )
    assert run_with(box, [f"(fake-time {50000 * 86400})"], program).stdout == "50000 50000 50000"


@pytest.mark.parametrize("seconds", ["086400", "0x15180"])
def test_a_number_means_the_same_in_a_blueprint_and_in_its_source(box, seconds):
    assert run_with(box, [f"(fake-time {seconds})"], "date", "-u", "+%F").stdout == "1970-01-02\n"


@pytest.mark.parametrize("name", ["jemalloc", "mimalloc"])
def test_swap_allocator(box, busy, name):
    require(f"/usr/lib/x86_64-linux-gnu/lib{name}.so.2")
    swap = [f'(swap-allocator "{name}")']
    assert run_with(box, swap, busy).stdout.endswith("7.5")
    assert run_with(box, swap, "sort", input="b\na\n").stdout == "a\nb\n"
    owner = box.compile(
        "#include <dlfcn.h>\n#include <stdio.h>\n#include <stdlib.h>\n"
        "int main(void) { Dl_info in; dladdr(malloc, &in); puts(in.dli_fname); }",
        "owner",
        "-D_GNU_SOURCE",
    )
    assert name in run_with(box, swap, owner).stdout


def test_forbid(box, busy):
    result = run_with(box, ['(forbid "^(abort|fork)$")'], busy, status=-signal.SIGABRT)
    assert result.stderr == "omos: a call of fork is forbidden\n"
    assert run_with(box, ['(forbid "^socket$")'], "echo", "fine").stdout == "fine\n"


def test_interposition_does_not_reach_children(box):
    result = run_with(
        box, ['(forbid "^opendir$")'], "sh", "-c", "ls -d /usr && ls /usr | grep -x bin"
    )
    assert result.stdout == "/usr\nbin\n"


@pytest.mark.parametrize("change", [{}, {"OMOS_DISABLE": "1"}, {"LD_DEBUG": "libs"}])
def test_a_changed_program_never_runs_unchanged(box, change):
    blueprint = box.blueprint("(fake-time 0 /usr/bin/date)")
    result = box.run(blueprint, "-u", "+%Y", env={"OMOS_STRICT": None, **change}, status=None)
    assert (result.returncode, result.stdout) in [(0, "1970\n"), (125, ""), (126, "")]
    assert change or result.returncode == 0


def test_run_warns_of_a_pattern_that_matches_nothing(box):
    for _ in ("built", "cached"):
        assert "matches no function" in run_with(box, ['(forbid "^sokcet$")'], "true").stderr


def test_fake_time_shifts_every_kind_of_deadline(box):
    source = """#include <pthread.h>
    #include <stdio.h>
    #include <threads.h>
    #include <unistd.h>
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
    mtx_t plain, own;
    cnd_t never;
    void* wait_for_all(void* first) {
      struct timespec now;
      timespec_get(&now, TIME_UTC);
      mtx_lock(&own);
      printf("%d %d ", mtx_timedlock(&plain, &now), cnd_timedwait(&never, &own, &now));
      printf("%d ", pthread_mutex_clocklock(&mutex, CLOCK_REALTIME, &now));
      printf("%d ", pthread_rwlock_timedrdlock(&lock, &now));
      printf("%d ", pthread_timedjoin_np(*(pthread_t*)first, 0, &now));
      return 0;
    }
    void* idle(void* _) { for (;;) pause(); }
    int main(void) {
      mtx_init(&plain, mtx_timed), mtx_init(&own, mtx_plain), cnd_init(&never);
      mtx_lock(&plain), pthread_mutex_lock(&mutex), pthread_rwlock_wrlock(&lock);
      pthread_t first, second;
      pthread_create(&first, 0, idle, 0), pthread_create(&second, 0, wait_for_all, &first);
      return pthread_timedjoin_np(second, 0, 0);
    }"""
    program = box.compile(source, "program", "-D_GNU_SOURCE")
    faked = run_with(box, ["(fake-time 8000000000)"], program)
    assert faked.stdout == box.run(program).stdout == "4 4 110 110 110 "
