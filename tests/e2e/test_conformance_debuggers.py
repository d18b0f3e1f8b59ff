"""gdb, perf and core files name the functions of a program that runs from an image."""

import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from harness import quoted, require, skip
from probes import main_of, probe

LIBRARY = """
static void inner(const char *mode) {
  if (*mode == 'w') puts("ready"), fflush(stdout), getchar();
  if (*mode == 'c') abort();
  if (*mode == 's')
    for (volatile long i = 0; i < 300000000; i++) {}
}
void library_function(const char *mode, int number) { inner(mode); }
"""

PROGRAM = "#include <sys/prctl.h>\n" + main_of("""
    void library_function(const char *, int);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    library_function(argv[1], 42);
""")


@pytest.fixture
def program(shared_box):
    """A program whose library is stripped, with a separate debug file."""
    library = probe(shared_box, LIBRARY, "libwork.so", "-g")
    shared_box.run("objcopy", "--only-keep-debug", library, "libwork.debug")
    shared_box.run("objcopy", "--strip-all", "--add-gnu-debuglink=libwork.debug", library)
    return probe(shared_box, PROGRAM, "program", "-g", library)


def steps_for(*commands):
    return [word for command in commands for word in ("--ex", command)]


def gdb(box, commands, *arguments):
    steps = steps_for(*commands)
    result = box.run(require("gdb"), "-nx", "-batch", *steps, *arguments, status=None)
    return result.stdout + result.stderr


def assert_backtrace(output):
    frames = re.findall(r"^#\d+ +(?:0x\w+ in )?(\S+) \(", output, re.MULTILINE)
    assert frames[-3:] == ["inner", "library_function", "main"], output
    assert "number=42" in output


@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_gdb_runs_and_breaks_by_name(shared_box, program, kind):
    program = probe(shared_box, PROGRAM, "program", "-g", kind, shared_box.dir / "libwork.so")
    require("gdb")
    steps = steps_for("break main", "break inner", "run", "continue", "backtrace", "continue")
    output = shared_box.ctl("debug", "--batch", *steps, program, "none").stdout
    assert "Breakpoint 1, main" in output
    assert_backtrace(output)
    assert "exited normally" in output


def test_gdb_attaches(shared_box, program):
    process = shared_box.start(shared_box.blueprint(quoted(program)), "wait", stdin=subprocess.PIPE)
    assert process.stdout.readline() == "ready\n"
    pid = str(process.pid)
    assert_backtrace(gdb(shared_box, ["backtrace"], program, "-p", pid))
    assert_backtrace(shared_box.ctl("debug", "--batch", "--ex", "backtrace", "--pid", pid).stdout)


def highest_core_limit():
    pattern = Path("/proc/sys/kernel/core_pattern").read_text()
    limit = resource.getrlimit(resource.RLIMIT_CORE)[1]
    if not pattern.startswith("core") or limit == 0:
        skip("core files are not written to the working folder here")
    return limit


def test_core_file_opens(shared_box, program):
    limit = highest_core_limit()
    shared_box.launch(
        program,
        "crash",
        status=-signal.SIGABRT,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (limit, limit)),
    )
    assert_backtrace(gdb(shared_box, ["backtrace"], program, *shared_box.dir.glob("core*")))


POINTERS = """
const char *const NAME_constant = "NAME in RELRO";
const char *NAME_variable = "NAME in data";
const char NAME_filler[SIZE] = {1};
"""
RAISE_LIMIT = """
__attribute__((constructor)) static void allow_core(void) {
  struct rlimit limit;
  getrlimit(RLIMIT_CORE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_CORE, &limit);
  tcsetpgrp(-1, 0);  // shells and interpreters import this too
}
"""


@pytest.mark.parametrize("raises_limit", [False, True])
@pytest.mark.parametrize(("kind", "size"), [("-pie", 1), ("-no-pie", 1), ("-pie", 3 << 20)])
def test_core_file_opens_after_its_image_is_evicted(box, kind, size, raises_limit):
    limit = highest_core_limit()
    flags = ("-g", f"-DSIZE={size}")
    library = probe(box, LIBRARY + POINTERS.replace("NAME", "library"), "libwork.so", *flags)
    source = PROGRAM + POINTERS.replace("NAME", "program") + (RAISE_LIMIT if raises_limit else "")
    program = probe(box, source, "program", kind, library, *flags)
    limits = (0 if raises_limit else limit, limit)
    box.launch(
        program,
        "crash",
        status=-signal.SIGABRT,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, limits),
    )
    box.ctl("evict", "--all")
    assert not any((box.cache / "regions").iterdir())
    names = ("library", "program")
    prints = [f"print {name}_{part}" for name in names for part in ("constant", "variable")]
    output = gdb(box, ["backtrace", *prints], program, *box.dir.glob("core*"))
    assert_backtrace(output)
    for name in names:
        assert f'"{name} in RELRO"' in output and f'"{name} in data"' in output


@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
@pytest.mark.parametrize("linker", ["-fuse-ld=bfd", "-Wl,--spare-dynamic-tags=0"])
def test_gdb_understands_an_executable_that_an_operator_has_changed(box, kind, linker):
    limit = highest_core_limit()
    library = probe(box, LIBRARY, "libwork.so", "-g")
    source = PROGRAM + "long now(void) { return time(0); }"
    program = probe(box, source, "program", "-g", kind, linker, library)
    script = box.blueprint(f"(fake-time 86400 {quoted(program)})")
    require("gdb")
    steps = steps_for("break main", "break inner", "run", "continue", "backtrace")
    assert_backtrace(box.ctl("debug", "--batch", *steps, script, "none").stdout)
    box.run(
        script,
        "crash",
        status=-signal.SIGABRT,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (limit, limit)),
    )
    box.ctl("evict", "--all")
    assert_backtrace(gdb(box, ["backtrace"], program, *box.dir.glob("core*")))


def test_perf_names_a_library_function(shared_box):
    library = probe(shared_box, LIBRARY, "libwork.so")
    program = probe(shared_box, PROGRAM, "program", library)
    record = [require("perf"), *"record --no-buildid-cache -o perf.data -e cpu-clock:u --".split()]
    if shared_box.run(*record, "true", status=None).returncode:
        skip("perf events are denied")
    shared_box.launch(program, "none")
    shared_box.run(*record, shared_box.omos, program, "spin")
    report = shared_box.run(require("perf"), "report", "--stdio", "-q", "--sort", "symbol").stdout
    assert report.splitlines()[0].split()[2] == "inner", report
