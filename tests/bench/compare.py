"""This installation beside another: the start-up suite, twenty other programs, a parallel build."""

import contextlib
import os
import random
import resource
import shlex
import shutil
import statistics
import time
from pathlib import Path

from harness import PREFIX, SYSTEM_PATH, Sandbox, require
from measure import (
    Sample,
    built,
    command,
    fastest_wrapper,
    interleave,
    learned,
    parse_options,
    print_goal,
    print_machine,
    print_table,
    ratio,
    wrapper,
)
from startup_suite import COMMANDS

# Nothing was tuned to these. Those that are not installed are named, and left out.
OTHERS = [
    line.split()
    for line in """appstreamcli --version; apt-cache --version; clang-format-19 --version
    clang-tidy-19 --version; ctags-universal --version; dbus-daemon --version; dirmngr --version
    gio version; journalctl --version; ld.lld-14 --version; objdump --version; msgfmt --version
    mold --version; node --version; pdftocairo -v; perf version; qemu-aarch64 --version
    redis-cli --version; ssh -V; wget --version""".replace("\n", ";").split(";")
]
SOURCE = """#include <stdio.h>
#include <string.h>
int f%d(const char *text) { return printf("%%zu\\n", strlen(text) * %d); }
"""


def compare_starts(boxes, commands, make_wrapper, runs):
    """Prints a table, and returns each command's median times: by execve, then from each box."""
    ways = {}
    for name, *arguments in commands:
        program = require(name)
        files = [built(box, make_wrapper(box, program)) for box in boxes]
        ways[shlex.join([name, *arguments])] = [
            learned(box, command(box, file, *arguments))
            for box, file in zip([boxes[0], *boxes], [program, *files])
        ]
    results = {label: interleave(runners, runs, warm_ups=4) for label, runners in ways.items()}
    rows = [
        [f"`{label}`", native, *(cell for way in others for cell in (way, ratio(native, way)))]
        for label, (native, *others) in results.items()
    ]
    medians = [[sample.median for sample in samples] for samples in results.values()]
    means = [
        statistics.geometric_mean(row[0] / row[column] for row in medians) for column in (1, 2)
    ]
    rows.append(["Geometric mean", "", *(cell for mean in means for cell in ("", f"{mean:.2f}x"))])
    print_table(["Command", "execve, ms", "This, ms", "Ratio", "The other, ms", "Ratio"], rows)
    return means[0] / means[1], medians


def compare_suite(boxes, options):
    commands = COMMANDS[:2] if options.quick else COMMANDS
    for name, make, goal in (("default", wrapper, 1.1), ("--fastest", fastest_wrapper, 1.15)):
        gain, _ = compare_starts(boxes, commands, make, options.runs)
        print_goal(f"{name}: {goal} times the other's ratio (it is {gain:.2f})", gain >= goal)
        print()


def compare_others(boxes, options):
    present = [words for words in OTHERS if shutil.which(words[0], path=SYSTEM_PATH)]
    if missing := [words[0] for words in OTHERS if words not in present]:
        print(f"Not installed: {', '.join(missing)}\n")
    gain, medians = compare_starts(
        boxes, present[: 1 if options.quick else None], wrapper, options.runs
    )
    print_goal(f"no slower than the other, in the mean (it is {gain:.2f})", gain >= 1)
    slower = sum(this > other for _, this, other in medians)
    print_goal(f"none slower than the other ({slower} are)", slower == 0)


def daemon_seconds(box):
    tasks = [task for pid in box.daemon_pids() for task in Path(f"/proc/{pid}/task").iterdir()]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def time_build(box, *prefix):
    """Seconds on the clock, and on all processors with the daemon's."""

    def processor_seconds():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) + daemon_seconds(box)

    before = processor_seconds()
    start = time.perf_counter()
    box.run(*prefix, require("ninja"), f"-j{len(os.sched_getaffinity(0)) + 2}")
    seconds = time.perf_counter() - start, processor_seconds() - before
    (box.dir / ".ninja_log").unlink()
    return seconds


def compare_build(boxes, options):
    count = 4 if options.quick else 100
    for box in boxes:
        rules = f"rule cc\n  command = {require('clang-14')} -O2 -c $in -o $out\n"
        for index in range(count):
            box.write(f"f{index}.c", SOURCE % (index, index))
            rules += f"build f{index}.o: cc f{index}.c\n"
        box.write("build.ninja", rules)
        for program in ("clang-14", "ninja", "/bin/sh"):
            box.ctl("build", require(program))
    ways = [(boxes[0],), *((box, box.omosctl, "run", "--children") for box in boxes)]
    rounds = []
    shuffler = random.Random(0)
    for _ in range(1 + max(1, options.runs // 5)):
        times = {way: time_build(*way) for way in shuffler.sample(ways, len(ways))}
        rounds.append([times[way] for way in ways])
    del rounds[0]
    for box in boxes:
        assert (box.dir / "f1.o").read_bytes() == (boxes[0].dir / "f1.o").read_bytes()
    rows = []
    for kind, name in enumerate(("On the clock", "Processor time, with the daemon's")):
        native, this, other = (Sample([times[kind] for times in way]) for way in zip(*rounds))
        rows.append([name, native, this, ratio(native, this), other, ratio(native, other)])
    print_table(
        [f"{count} files by clang", "Native, ms", "This, ms", "Ratio", "The other, ms", "Ratio"],
        rows,
    )
    cost = statistics.median(a / b for a, b in zip(this.seconds, other.seconds))
    print_goal(f"within 5% of the other's processor time (it is {cost:.3f} times)", cost <= 1.05)


PARTS = {"suite": compare_suite, "others": compare_others, "build": compare_build}


def add_arguments(parser):
    parser.add_argument("--against", metavar="PREFIX", default=PREFIX, help="by default, itself")
    parser.add_argument("--only", action="append", choices=PARTS, help="time only these parts")


def main():
    options = parse_options(__doc__, runs=100, add_arguments=add_arguments)
    print_machine()
    for part in options.only or PARTS:
        with contextlib.ExitStack() as stack:
            prefixes = PREFIX, Path(options.against).resolve()
            PARTS[part]([stack.enter_context(Sandbox(prefix=each)) for each in prefixes], options)
        print()


if __name__ == "__main__":
    main()
