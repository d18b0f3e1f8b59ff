"""What the benchmarks share: options, interleaved timing, statistics and Markdown tables.

A benchmark is a file in this folder with a `__main__` guard; `./dev bench` finds it by that.

def main():
    options = parse_options(__doc__, runs=100)
    with Sandbox() as box:
        native, image = interleave(both_ways(box, "/usr/bin/true"), options.runs)
    print_table(["execve, ms", "OMOS, ms", "Ratio"], [[native, image, ratio(native, image)]])
"""

import argparse
import os
import random
import statistics
import time
from pathlib import Path

from daemon_rig import await_builds
from harness import quoted

QUICK_RUNS = 3


class Sample:
    """The times of several runs. It prints as milliseconds: the median, then the quartiles."""

    def __init__(self, seconds):
        self.seconds = seconds
        self.low, self.median, self.high = (
            statistics.quantiles(seconds, method="inclusive") if len(seconds) > 1 else seconds * 3
        )

    def __str__(self):
        digits = 2 if self.median < 0.01 else 1 if self.median < 1 else 0
        median, low, high = (f"{t * 1e3:.{digits}f}" for t in (self.median, self.low, self.high))
        return f"{median} ({low} to {high})"


def parse_options(description, runs=None, add_arguments=lambda parser: None):
    """Every benchmark takes --quick, its smallest form, and --runs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="only check that the benchmark works")
    parser.add_argument("--runs", type=positive, help="how often to repeat each measurement")
    add_arguments(parser)
    options = parser.parse_args()
    options.runs = options.runs or (min(QUICK_RUNS, runs or 1) if options.quick else runs)
    return options


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def command(box, program, *arguments, env=None, status=0):
    """A function that runs a program in the sandbox without output, at the least overhead."""
    words = [os.fsencode(word) for word in (program, *arguments)]
    variables = {os.fsencode(k): os.fsencode(v) for k, v in box.environment(env).items()}
    null = os.open(os.devnull, os.O_RDWR)
    silence = [(os.POSIX_SPAWN_DUP2, null, fd) for fd in range(3)]
    folder = os.fsencode(box.dir)

    def run():
        os.chdir(folder)
        pid = os.posix_spawn(words[0], words, variables, file_actions=silence)
        ending = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        os.chdir(b"/")
        if ending != status:
            box.run(program, *arguments, env=env, status=status)  # again, for its message
            raise AssertionError(f"{program} gave status {ending} once")

    return run


def wrapper(box, program):
    """A `#!` script that names only the program."""
    return box.blueprint(quoted(program), f"wrappers/{Path(program).name}")


def fastest_wrapper(box, program):
    """A wrapper that also turns on the opt-in passes."""
    options = ["--fastest", "--no-build"]
    if "--allow-compiler" in box.ctl("wrap", "--help").stdout:  # --against may name an older one
        options.append("--allow-compiler")
    result = box.ctl_json("wrap", program, *options, "--into", "fastest")
    return result["wrapped"][0]["wrapper"]


def built(box, file):
    """`file`, once it has its full image. A first launch could leave it with a quick one."""
    box.ctl("build", file)
    return file


def learned(box, run):
    """`run`, once the plugins that it opens are prelinked."""
    run()
    await_builds(box)
    return run


def both_ways(box, program, *arguments, **options):
    """The command by plain execve, and through a `#!` wrapper."""
    files = program, built(box, wrapper(box, program))
    return [command(box, file, *arguments, **options) for file in files]


def interleave(functions, runs, warm_ups=2, between=lambda: None):
    """Times each function `runs` times, in rounds of shuffled order. Returns their Samples."""
    times = [[] for _ in functions]
    order = list(range(len(functions)))
    shuffler = random.Random(0)
    for _ in range(warm_ups + runs):
        shuffler.shuffle(order)
        for index in order:
            start = time.perf_counter()
            functions[index]()
            times[index].append(time.perf_counter() - start)
            between()
    return [Sample(seconds[warm_ups:]) for seconds in times]


def ratio(before, after):
    """How many times faster `after` is, as text."""
    return f"{before.median / after.median:.2f}x"


def print_table(headers, rows):
    cells = [[str(cell).replace("|", "\\|") for cell in row] for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths)) + " |")
    print()


def print_goal(text, met):
    """Timings depend on the machine, so a missed goal is reported and is no failure."""
    print(f"- {text}: {'met' if met else 'MISSED'}")


def print_machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(line.partition(": ")[2] for line in lines if line.startswith("model name"))
    print(
        f"{model}, {len(os.sched_getaffinity(0))} cores, Linux {os.uname().release}, "
        f"{os.confstr('CS_GNU_LIBC_VERSION')}, load {os.getloadavg()[0]:.1f}\n"
    )
