"""Everyday work in a shell that has run `eval "$(omosctl env)"`, beside a plain one."""

import re
import shutil
import unittest

from harness import Sandbox, require, skip, wait_until
from jobs import LAX, is_idle
from measure import interleave, parse_options, print_goal, print_machine, print_table, ratio
from probes import rust_compiler

GOAL = 0.98
HEADERS = (
    "fcntl.h limits.h locale.h netdb.h poll.h stddef.h sys/ioctl.h sys/time.h termios.h absent.h"
)
FUNCTIONS = (
    "dup2 getcwd memmove mkdir mkstemp realpath setenv strdup strerror strtol strlcat absent"
)


def autoconf(box, size):
    units = [f"part{index}" for index in range(size)]
    for unit in units:
        box.write(f"source/{unit}.c", f'#include "config.h"\nint {unit}(void) {{ return 0; }}\n')
        box.write(
            f"source/check_{unit}.c", f"int {unit}(void);\nint main() {{ return {unit}(); }}\n"
        )
    box.write(
        "source/configure.ac",
        "AC_INIT([parts], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_CC\nLT_INIT\n"
        f"AC_CHECK_HEADERS([{HEADERS}])\nAC_CHECK_FUNCS([{FUNCTIONS}])\nAC_CHECK_SIZEOF([long])\n"
        "AC_FUNC_FORK\nAC_FUNC_MMAP\nAC_FUNC_MKTIME\nAC_C_BIGENDIAN\n"
        "AC_CONFIG_HEADERS([config.h])\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
    )
    box.write(
        "source/Makefile.am",
        f"lib_LTLIBRARIES = libparts.la\nlibparts_la_SOURCES = {'.c '.join(units)}.c\n"
        f"check_PROGRAMS = check_{' check_'.join(units)}\n"
        "LDADD = libparts.la\nTESTS = $(check_PROGRAMS)\n",
    )
    require("libtoolize")
    box.run(require("autoreconf"), "--install", "source")
    return (
        "mkdir out && cd out && ../source/configure && make && make check &&"
        " cksum config.h Makefile libtool .libs/libparts.so"
    )


def cpython(box, size):
    require("/usr/lib/python3.11/test/test_os.py")
    # Any failure counts only if it is not the same natively.
    return "python3.11 -m test -v test_subprocess test_os 2>&1 | grep -E '^(FAIL:|ERROR:|Ran|OK|FAILED)'"


def cargo(box, size):
    rustc = rust_compiler(box)
    parts = [f"part{index}" for index in range(size)]
    for part in parts:
        box.write(f"{part}/Cargo.toml", f'[package]\nname = "{part}"\nedition = "2021"\n')
        box.write(f"{part}/src/lib.rs", 'pub fn text(n: u8) -> String { format!("{:?}", [n]) }\n')
    needs = "".join(f'{part} = {{ path = "{part}" }}\n' for part in parts)
    box.write("Cargo.toml", f'[package]\nname = "all"\nedition = "2021"\n[dependencies]\n{needs}')
    calls = "".join(f'println!("{{}}", {part}::text(1));' for part in parts)
    box.write("src/main.rs", f"fn main() {{ {calls} }}\n")
    box.write("build.rs", "fn main() {}\n")
    box.env["PATH"] = f"{rustc.removesuffix('/rustc')}:{box.env['PATH']}"
    return "cargo build -q --offline --target-dir out && out/debug/all && cksum out/debug/all"


def go(box, size):
    program = shutil.which("go") or skip("go is not installed")
    box.write("go.mod", "module hello\n")
    box.write(
        "main.go",
        'package main\n// int one(void) { return 1; }\nimport "C"\nimport ("fmt"; "os/user")\n'
        "func main() { me, _ := user.Current(); fmt.Println(me.Uid, C.one()) }\n",
    )
    box.env |= {"GOTOOLCHAIN": "local", "GOPROXY": "off", "GOCACHE": str(box.dir / "out/cache")}
    return f"{program} build -o out/all && out/all && cksum out/all"


WORKLOADS = {work.__name__: work for work in (autoconf, cpython, cargo, go)}


def measure(work, size, runs):
    with Sandbox(unprivileged=work is cpython) as box:
        script = work(box, size)
        outputs = set()

        def run(prelude):
            shutil.rmtree(box.dir / "out", ignore_errors=True)
            result = box.run("sh", "-c", prelude + script, env=LAX, timeout=1800)
            outputs.add((re.sub(r" in [\d.]+s", "", result.stdout), result.stderr))

        def in_job():
            run('eval "$(omosctl env)" && ')

        # The first runs of a job order its images.
        for _ in range(2):
            in_job()
            box.ctl("start")
            wait_until(lambda: is_idle(box), "the builds", timeout=600)
        box.ctl("stats", "--zero")
        native, served = interleave([lambda: run(""), in_job], runs, warm_ups=0)
        assert len(outputs) == 1, f"the results differ: {outputs}"
        stats = box.ctl_json("stats")
        assert stats["hits"] > 0
    return native, served, stats["hits"] // runs, stats["fallbacks"] // runs


def main():
    options = parse_options(
        __doc__,
        runs=7,
        add_arguments=lambda p: p.add_argument("--only", action="append", choices=WORKLOADS),
    )
    results = {}
    for name in options.only or (["autoconf"] if options.quick else WORKLOADS):
        try:
            results[name] = measure(WORKLOADS[name], 2 if options.quick else 12, options.runs)
        except unittest.SkipTest as reason:
            print(f"{name} is skipped: {reason}")
    print_machine()
    print_table(
        ["Work", "Native, ms", "In a job, ms", "Ratio", "Hits", "Fallbacks"],
        [[name, *row[:2], ratio(*row[:2]), *row[2:]] for name, row in results.items()],
    )
    for name, (native, served, *_) in results.items():
        print_goal(f"{name}, at least {GOAL}x", native.median >= GOAL * served.median)


if __name__ == "__main__":
    main()
