"""Whole jobs, natively and under `omosctl run --children`, with a warm cache and a cold one."""

import contextlib
import hashlib
import shutil
import time

from harness import PREFIX, Sandbox, require, wait_until
from measure import Sample, parse_options, print_goal, print_machine, print_table, ratio

COLD_GOALS = {"cmake-clang": 2.0}
USUAL_COLD_GOAL = 0.9
LAX = {"OMOS_STRICT": None}
PDF = b"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>> endobj
4 0 obj <</Length 33>> stream
BT /F 9 Tf 9 9 Td (Some text) Tj ET
endstream endobj
trailer <</Root 1 0 R>>
"""


def cmake_build(box, compiler, size):
    for index in range(size):
        box.write(f"project/f{index}.c", f"int f{index}(int x) {{ return x * {index} + 1; }}\n")
    box.write("project/main.c", "int f1(int);\nint main(void) { return f1(-1); }\n")
    box.write(
        "project/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.13)\nproject(p C)\n"
        "file(GLOB sources *.c)\nadd_executable(p ${sources})\n",
    )
    require("make")
    cmake = require("cmake")
    configure = f"{cmake} -S project -B out -DCMAKE_C_COMPILER={require(compiler)}"
    return "sh", "-c", f"({configure} && {cmake} --build out) >/dev/null && cat out/p"


def media_calls(box, size):
    box.write("page.pdf", PDF)
    box.write("picture.pgm", b"P5 16 16 255\n" + bytes(range(256)))
    calls = [
        f"{require('ffprobe')} -v error -show_entries stream=width,height picture.pgm",
        f"{require('pdftotext')} -q page.pdf -",
        f"{require('convert')} picture.pgm -resize 50% pgm:-",
    ]
    box.write("calls", "".join(calls[index % 3] + "\n" for index in range(2 * size)))


def from_xargs(box, size):
    media_calls(box, size)
    return "xargs", "-a", "calls", "-L1", "env"


def from_python(box, size):
    media_calls(box, size)
    script = (
        "import subprocess\nfor line in open('calls'): subprocess.run(line.split(), check=True)"
    )
    return require("python3"), "-c", script


def coreutils(box, size):
    box.write("words", "b\na\nc\n")
    step = "cat words | sort | head -n1; basename /a/b; wc -l words; ls words"
    return "sh", "-c", f"for i in $(seq {size}); do {step}; done"


def shell_loop(box, size):
    box.write("words", "b\na\nc\n")
    step = "sed s/a/x/ words; tr a-z A-Z <words; cat words"
    return "sh", "-c", f"for i in $(seq {3 * size}); do {step}; done"


# Name: how to set it up, and its goal for the warm ratio.
JOBS = {
    "cmake-clang": (lambda box, size: cmake_build(box, "clang-14", size), 1.5),
    "cmake-gcc": (lambda box, size: cmake_build(box, "gcc", size), 1.2),
    "media-xargs": (from_xargs, 2.5),
    "media-python": (from_python, 2.5),
    "coreutils": (coreutils, 1.0),
    "shell-loop": (shell_loop, 0.97),
}


def is_idle(box):
    status = box.ctl_json("status")
    return status["builds_running"] + status["builds_queued"] == 0


class Timings:
    """One job under one installation of OMOS."""

    def __init__(self, box, job):
        self.box, self.job = box, job
        self.native, self.cold, self.warm = [], [], []
        self.outputs = set()
        self.timed()  # brings the programs into the page cache

    def timed(self, *prefix, env=None):
        shutil.rmtree(self.box.dir / "out", ignore_errors=True)
        start = time.perf_counter()
        output = self.box.run(*prefix, *self.job, env=env, text=False).stdout
        seconds = time.perf_counter() - start
        self.outputs.add(hashlib.sha256(output).digest())
        assert len(self.outputs) == 1, "the job's output differs between runs"
        return seconds

    def add_round(self):
        box = self.box
        children = box.omosctl, "run", "--children"
        box.kill_daemons()
        shutil.rmtree(box.cache, ignore_errors=True)
        self.cold.append(self.timed(*children, env=LAX))
        wait_until(lambda: is_idle(box), "the builds", timeout=600)
        self.native.append(self.timed())
        self.timed(*children)  # builds what is still missing
        # Not strict, which would give small programs images too. The counts show any fallback.
        before = box.ctl_json("stats")
        self.warm.append(self.timed(*children, env=LAX))
        after = box.ctl_json("stats")
        self.hits, self.fallbacks = (after[key] - before[key] for key in ("hits", "fallbacks"))
        assert self.hits > 9 * self.fallbacks, f"{self.hits} hits, {self.fallbacks} fallbacks"
        self.native.append(self.timed())

    def samples(self):
        return Sample(self.native), Sample(self.warm), Sample(self.cold)


def measure(prepare, size, runs, prefixes):
    with contextlib.ExitStack() as stack:
        boxes = [stack.enter_context(Sandbox(prefix=prefix)) for prefix in prefixes]
        timings = [Timings(box, prepare(box, size)) for box in boxes]
        for _ in range(runs):
            for timing in timings:
                timing.add_round()
    return timings


def add_arguments(parser):
    parser.add_argument("--only", action="append", choices=JOBS, help="time only these jobs")
    parser.add_argument("--against", metavar="PREFIX", help="interleave another installation")


def main():
    options = parse_options(__doc__, runs=3, add_arguments=add_arguments)
    names = options.only or (["coreutils"] if options.quick else JOBS)
    size = 3 if options.quick else 100
    prefixes = [PREFIX, *filter(None, [options.against])]
    results = {name: measure(JOBS[name][0], size, options.runs, prefixes) for name in names}
    print_machine()
    rows = []
    for name, timings in results.items():
        for label, timing in zip((name, f"{name}, other"), timings):
            native, warm, cold = timing.samples()
            counts = timing.hits, timing.fallbacks
            rows.append(
                [label, native, warm, ratio(native, warm), *counts, cold, ratio(native, cold)]
            )
    print_table(
        ["Job", "Native, ms", "Warm, ms", "Ratio", "Hits", "Fallbacks", "Cold, ms", "Ratio"], rows
    )
    for name, timings in results.items():
        native, warm, cold = timings[0].samples()
        cold_goal = COLD_GOALS.get(name, USUAL_COLD_GOAL)
        for state, sample, goal in (("warm", warm, JOBS[name][1]), ("cold", cold, cold_goal)):
            print_goal(f"{name}, {state}, at least {goal}x", native.median >= goal * sample.median)


if __name__ == "__main__":
    main()
