"""Whole jobs, natively and under `omosctl run --children`, with a warm cache and a cold one."""

import hashlib
import shutil
import time

from harness import Sandbox, require, wait_until
from measure import Sample, parse_options, print_goal, print_machine, print_table, ratio

COLD_GOAL = 1.25  # times the native time, at most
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


# Name: how to set it up, and its goal for the warm ratio.
JOBS = {
    "cmake-clang": (lambda box, size: cmake_build(box, "clang-14", size), 1.5),
    "cmake-gcc": (lambda box, size: cmake_build(box, "gcc", size), 1.2),
    "media-xargs": (from_xargs, 2.5),
    "media-python": (from_python, 2.5),
    "coreutils": (coreutils, 1.0),
}


def is_idle(box):
    status = box.ctl_json("status")
    return status["builds_running"] + status["builds_queued"] == 0


def measure(prepare, size, runs):
    """Samples of the native, the cold and the warm job. Fails if any output differs."""
    outputs = set()
    with Sandbox() as box:
        job = prepare(box, size)

        def timed(*prefix, env=None):
            shutil.rmtree(box.dir / "out", ignore_errors=True)
            start = time.perf_counter()
            output = box.run(*prefix, *job, env=env, text=False).stdout
            seconds = time.perf_counter() - start
            outputs.add(hashlib.sha256(output).digest())
            return seconds

        children = box.omosctl, "run", "--children"
        native, cold, warm = [], [], []
        timed()  # brings the programs into the page cache
        for _ in range(runs):
            box.kill_daemons()
            shutil.rmtree(box.cache, ignore_errors=True)
            cold.append(timed(*children, env=LAX))
            wait_until(lambda: is_idle(box), "the builds", timeout=600)
            timed(*children)  # builds what is still missing
            before = box.ctl_json("stats")
            warm.append(timed(*children))
            after = box.ctl_json("stats")
            hits, fallbacks = (after[key] - before[key] for key in ("hits", "fallbacks"))
            assert hits > 9 * fallbacks, f"{hits} hits and {fallbacks} fallbacks are not warm"
            native.append(timed())
    assert len(outputs) == 1, "the job's output differs between runs"
    return Sample(native), Sample(cold), Sample(warm), hits, fallbacks


def add_arguments(parser):
    parser.add_argument("--only", action="append", choices=JOBS, help="time only these jobs")


def main():
    options = parse_options(__doc__, runs=3, add_arguments=add_arguments)
    names = options.only or (["coreutils"] if options.quick else JOBS)
    size = 3 if options.quick else 100
    results = {name: measure(JOBS[name][0], size, options.runs) for name in names}
    print_machine()
    print_table(
        ["Job", "Native, ms", "Warm, ms", "Ratio", "Hits", "Fallbacks", "Cold, ms", "Ratio"],
        [
            [name, native, warm, ratio(native, warm), hits, fallbacks, cold, ratio(native, cold)]
            for name, (native, cold, warm, hits, fallbacks) in results.items()
        ],
    )
    for name, (native, cold, warm, *_) in results.items():
        goal = JOBS[name][1]
        print_goal(f"{name}, warm, at least {goal}x", native.median >= goal * warm.median)
        print_goal(
            f"{name}, cold, at most {COLD_GOAL}x the native time",
            cold.median <= COLD_GOAL * native.median,
        )


if __name__ == "__main__":
    main()
