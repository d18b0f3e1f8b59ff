"""From an empty cache: the first strict launch, a hit on its quick image, and the full build."""

import contextlib
import shutil
import time

from daemon_rig import start_daemon, stuck_builds
from harness import PREFIX, Sandbox, require
from measure import Sample, command, parse_options, print_goal, print_machine, print_table

COMMANDS = [("clang-14", "--version"), ("ffmpeg", "-version"), ("cmake", "-E", "true")]
GOALS = {"clang-14": 20, "ffmpeg": 20}  # in native launches
HITS = 5


def timed(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


class Timings:
    """One command under one installation of OMOS. The daemon runs, but has built nothing."""

    def __init__(self, box, program, *arguments):
        self.box = box
        self.run_natively = command(box, program, *arguments)
        self.launch = command(box, box.omos, program, *arguments)
        self.build = command(box, box.omosctl, "build", program)
        self.native, self.first, self.first_hits, self.full, self.full_hits = ([] for _ in range(5))
        self.run_natively()  # brings the files into the page cache

    def empty_the_cache(self):
        self.box.kill_daemons()
        shutil.rmtree(self.box.cache, ignore_errors=True)
        start_daemon(self.box)

    def time_hits(self, seconds):
        for _ in range(HITS):
            self.native.append(timed(self.run_natively))
            seconds.append(timed(self.launch))

    def add_round(self):
        self.empty_the_cache()
        self.first.append(timed(self.launch))
        with stuck_builds(self.box):  # or the full image might take over
            self.time_hits(self.first_hits)
        self.empty_the_cache()
        self.full.append(timed(self.build))
        self.time_hits(self.full_hits)

    def native_launches(self):
        return Sample(self.first).median / Sample(self.native).median

    def cells(self):
        rest = map(Sample, (self.first_hits, self.full, self.full_hits))
        return Sample(self.native), Sample(self.first), f"{self.native_launches():.1f}", *rest


def measure(name, arguments, runs, prefixes):
    with contextlib.ExitStack() as stack:
        boxes = [stack.enter_context(Sandbox(prefix=prefix)) for prefix in prefixes]
        timings = [Timings(box, require(name), *arguments) for box in boxes]
        for _ in range(runs):
            for timing in timings:
                timing.add_round()
    return timings


def add_arguments(parser):
    parser.add_argument("--against", metavar="PREFIX", help="interleave another installation")


def main():
    options = parse_options(__doc__, runs=5, add_arguments=add_arguments)
    prefixes = [PREFIX, *filter(None, [options.against])]
    results = {
        name: measure(name, arguments, options.runs, prefixes)
        for name, *arguments in (COMMANDS[-1:] if options.quick else COMMANDS)
    }
    print_machine()
    headers = ["Program", "Native, ms", "First launch, ms", "In native launches", "Next hits, ms"]
    print_table(
        [*headers, "Full build, ms", "Its hits, ms"],
        [
            [label, *timing.cells()]
            for name, timings in results.items()
            for label, timing in zip((name, f"{name}, other"), timings)
        ],
    )
    for name, goal in GOALS.items():
        if name in results:
            met = results[name][0].native_launches() <= goal
            print_goal(f"{name}, a first launch within {goal} native ones", met)


if __name__ == "__main__":
    main()
