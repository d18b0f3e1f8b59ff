"""Constructors run at build time only where no process could tell."""

import pytest
from harness import quoted, require

HEADERS = """
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <immintrin.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>
"""


def library(box, name, constructor, *flags, extra=""):
    """A library whose constructor sets `value`, which NAME() returns."""
    source = f"""{HEADERS}
        static long value;
        {extra}
        __attribute__((constructor)) static void start(int argc, char** argv, char** envp) {{
            {constructor}
        }}
        long {name}(void) {{ return value; }}"""
    return box.compile(source, f"lib{name}.so", "-O1", "-w", *flags)


def program(box, *libraries, body='printf("%ld\\n", subject());'):
    source = f"{HEADERS}\nlong subject(void); int main() {{ {body} }}"
    return box.compile(source, "program", "-w", "-Wl,--no-as-needed", *libraries)


def preinit(box, executable):
    return box.blueprint(f'(specialize "preinit" {quoted(executable)})')


def module(box, script, name="subject", **options):
    modules = box.ctl_json("show", script, **options)["modules"]
    return next(entry for entry in modules if entry["path"].endswith(f"lib{name}.so"))


def ran_early(box, script, name="subject", **options):
    return "constructors_run_early" in module(box, script, name, **options)["counts"]


def test_heap_and_exit_handlers_survive(box):
    subject = library(
        box,
        "subject",
        """for (int i = 0; i < 4000; ++i) { free(malloc(i)); block = malloc(500); }
           strcpy(block, "kept"); ++value; atexit(at_exit);""",
        extra="""char* block;
           static void at_exit(void) { block = realloc(block, 1 << 22); puts(block); free(block); }
           __attribute__((destructor)) static void stop(void) { puts("destructor"); }""",
    )
    executable = program(
        box,
        subject,
        body="""printf("%d %ld\\n", errno, subject());
                for (int i = 0; i < 9000; ++i) if (*(long*)calloc(1, 1000)) abort();""",
    )
    script = preinit(box, executable)
    expected = box.run(executable).stdout
    assert expected.startswith("0 1\n") and "kept" in expected
    assert [box.run(script).stdout for _ in range(2)] == [expected] * 2
    assert any(
        m["huge"] and m["protection"] == "rw-" for m in box.ctl_json("show", script)["mappings"]
    )
    assert ran_early(box, script)


@pytest.mark.parametrize(
    ("constructor", "reason"),
    [
        ("getrandom(&value, sizeof value, 0);", "random"),
        ("value = arc4random();", "random"),
        ("value = *(long*)getauxval(AT_RANDOM);", "arguments"),
        ('__asm__("mov %%fs:0x28, %0" : "=r"(value)); value >>= 9;', "differs"),
        ("struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); value = t.tv_nsec;", "clock"),
        ("value = __rdtsc();", "clock"),
        ("value = getpid();", "process id"),
        ("value = gettid();", "process id"),
    ],
)
def test_values_of_one_process_stay_fresh(box, constructor, reason):
    script = preinit(box, program(box, library(box, "subject", constructor)))
    assert len({box.run(script).stdout for _ in range(3)}) == 3
    assert reason in module(box, script)["left_out"]["preinit"]


@pytest.mark.parametrize(
    ("constructor", "body"),
    [
        ("value = argc > 5;", None),
        ("value = strlen(argv[1]);", None),
        ('for (char** e = envp; *e; ++e) value += !strncmp(*e, "HOME=", 5);', None),
        ('value = open("/etc/passwd", O_RDONLY);', 'printf("%d", fcntl(subject(), F_GETFD));'),
        ("value = sbrk(4096) != (void*)-1;", None),
        ('puts("from the constructor");', None),
        ('setenv("MADE", "1", 1);', 'puts(getenv("MADE"));'),
        ("signal(SIGUSR1, SIG_IGN);", 'raise(SIGUSR1); puts("alive");'),
        ("pthread_create(&value, 0, labs, (void*)7);", "pthread_join(subject(), 0);"),
        ("_mm_setcsr(_mm_getcsr() | 0x8000);", 'printf("%x", _mm_getcsr() & 0x8000);'),
        (
            "value = mmap(0, 4096, 3, MAP_SHARED | MAP_ANONYMOUS, -1, 0);",
            'int* p = subject(); if (!fork()) _exit(*p = 5); wait(0); printf("%d", *p);',
        ),
        ('program_invocation_short_name = "other";', "puts(program_invocation_short_name);"),
    ],
)
def test_effects_on_the_process_happen_at_launch(box, constructor, body):
    options = {"body": body} if body else {}
    executable = program(box, library(box, "subject", constructor), **options)
    script = preinit(box, executable)
    arguments = ["first", "b", "c", "d", "e", "f"]
    assert box.run(script, *arguments).stdout == box.run(executable, *arguments).stdout
    assert not ran_early(box, script)


def test_a_variable_that_was_read_joins_the_key(box):
    constructor = 'char* text = getenv("SETTING"); value = text ? atoi(text) : -1;'
    script = preinit(box, program(box, library(box, "subject", constructor)))
    assert box.run(script).stdout == "-1\n"
    assert ran_early(box, script)
    for setting in ("7", "8", None):
        assert box.run(script, env={"SETTING": setting}).stdout == f"{setting or -1}\n"


def test_a_file_that_was_read_joins_the_key(box):
    path = box.dir / "setting"
    constructor = f"""FILE* file = fopen("{path}", "r");
        if (file) {{ fscanf(file, "%ld", &value); fclose(file); }}"""
    script = preinit(box, program(box, library(box, "subject", constructor)))
    assert box.run(script).stdout == "0\n"
    for text in ("11", "22"):
        path.write_text(text)
        assert box.run(script).stdout == f"{text}\n"
    assert ran_early(box, script)


def test_what_is_left_runs_at_launch_in_order(box):
    first = library(box, "first", 'puts("first"); value = 1;')
    second = library(box, "subject", "long first(void); value = first() + 1;", first)
    third = library(box, "third", 'puts("third");', "-Wl,--no-as-needed", second)
    apart = library(box, "apart", "value = 4;")
    executable = program(box, third, second, apart)
    script = preinit(box, executable)
    assert box.run(script).stdout == box.run(executable).stdout == "first\nthird\n2\n"
    assert "libfirst.so" in module(box, script)["left_out"]["preinit"]
    assert ran_early(box, script, "apart")


def test_an_undeclared_use_of_a_waiting_library_is_seen(box):
    first = library(box, "first", "value = getpid();")
    subject = library(box, "subject", "long first(void); value = first() != 0;")
    executable = program(box, subject, first)
    script = preinit(box, executable)
    assert box.run(script).stdout == box.run(executable).stdout == "1\n"


@pytest.mark.parametrize(
    ("change", "look"),
    [
        ('setenv("MADE", "5", 1);', 'value = getenv("MADE") != 0;'),
        ('setlocale(0, "C.UTF-8");', "value = MB_CUR_MAX;"),
        ("srand(9);", "value = rand();"),
        ("extern long shared; shared = 3;", "extern long shared; value = shared;"),
    ],
)
def test_a_library_does_not_get_ahead_of_one_that_waits(box, change, look):
    common = library(box, "common", "", extra="long shared;")
    first = library(box, "first", f"getpid(); {change}", common)
    executable = program(box, library(box, "subject", look, common), first)
    script = preinit(box, executable)
    assert box.run(script).stdout == box.run(executable).stdout
    assert not ran_early(box, script)


def test_clang_compiles_with_its_options_registered_early(shared_box):
    clang = require("clang-14")
    script = preinit(shared_box, clang)
    source = shared_box.write("f.c", "int f(int n) { return n ? n * f(n - 1) : 1; }")
    arguments = ["-O2", "-mllvm", "-x86-asm-syntax=intel", "-S", "-o", "-", source]
    assert shared_box.run(script, *arguments).stdout == shared_box.run(clang, *arguments).stdout
    modules = shared_box.ctl_json("show", script)["modules"]
    assert any("LLVM" in m["path"] and "constructors_run_early" in m["counts"] for m in modules)


@pytest.mark.parametrize("home", ["library", "executable"])
def test_constructors_keep_their_order_on_the_executables_data(box, home):
    """A library's variable that the executable uses is copied into the executable."""
    registry = "long last; void enter(long x) { last = x; }"
    shared = [box.compile(registry, "libregistry.so")] if home == "library" else []
    early = library(box, "early", "getpid(); enter(1);", *shared)
    late = library(box, "late", "enter(2);", *shared)
    source = ("extern long last;" if shared else registry) + "int main() { return last; }"
    executable = box.compile(source, "program", "-Wl,--no-as-needed", late, early, *shared)
    box.run(executable, status=2)
    box.run(preinit(box, executable), status=2)
