"""Programs that load their code by dlopen: how much prelinking saves, and that it changes nothing."""

import collections
import os
import shlex
import shutil
import struct
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from harness import Sandbox, require
from measure import (
    built,
    command,
    interleave,
    parse_options,
    print_goal,
    print_machine,
    print_table,
    ratio,
    wrapper,
)
from plugin_race import race
from plugin_rig import learn_plugins, only_prelinked_plugins, plugins_of

PYTHON = "/usr/bin/python3"
WHEEL = "pyarrow==17.0.0"
CPYTHON_TESTS = ["test_ctypes", "test_importlib", "test_sqlite3", "test_ssl"]
PARTS = ["speed", "unseen", "cpython", "race"]


@dataclass
class Work:
    label: str
    line: str
    goal: float | None = None  # else most of ld.so's share is to be saved
    output: str | None = None  # a file that it writes


def python(label, script, goal=None):
    return Work(f"python3, {label}", shlex.join([PYTHON, "-c", script]), goal)


WORK = [
    python("`import cv2`", "import cv2; print(cv2.__version__)", 2.5),
    Work("`gst-inspect-1.0 avdec_h264`", "gst-inspect-1.0 avdec_h264", 2.5),
    Work("php with extensions", """php -r 'echo join(" ", get_loaded_extensions());'""", 1.8),
    Work("convert, PNG to JPEG", "convert small.png small.jpg", 1.8, "small.jpg"),
    # Nothing was tuned to these.
    python("GDAL", "from osgeo import gdal; print(gdal.GetDriverCount())"),
    python("PyQt5", "from PyQt5 import QtWidgets as w; print(w.QApplication([]).platformName())"),
    python(
        "GTK 3",
        "import gi; gi.require_version('Gtk', '3.0'); from gi.repository import Gtk;"
        "print(Gtk.get_minor_version())",
    ),
    Work("`dot -Tpng`", "dot -Tpng graph.dot -o graph.png", output="graph.png"),
    Work("python3, pyarrow's wheel", "venv/bin/python -c 'import pyarrow.dataset; print(1)'"),
]


def add_arguments(parser):
    parser.add_argument("--part", choices=PARTS, action="append", help="run only these")
    parser.add_argument("--only", metavar="TEXT", default="", help="time only rows that hold this")
    parser.add_argument(
        "--against", type=Path, metavar="PREFIX", help="an older OMOS, for `unseen`"
    )


def small_png(size=64):
    def chunk(kind, data):
        checksum = struct.pack(">I", zlib.crc32(kind + data))
        return struct.pack(">I", len(data)) + kind + data + checksum

    rows = b"".join(b"\0" + bytes((x * y) % 256 for x in range(3 * size)) for y in range(size))
    header = struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def prepare(box, name):
    """Writes the inputs, and returns the program's path."""
    box.env["QT_QPA_PLATFORM"] = "offscreen"
    box.write("small.png", small_png())
    box.write("graph.dot", "digraph { a -> b -> c; a -> c }")
    if not name.startswith("venv/"):
        return require(name)
    box.run(PYTHON, "-m", "venv", "venv")
    box.run("venv/bin/pip", "install", "--quiet", WHEEL, env=pip_settings())
    return str(box.dir / name)


def pip_settings():
    """The caller's, which may name a mirror."""
    names = ("PIP_", "HOME", "SSL_", "REQUESTS_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
    return {name: value for name, value in os.environ.items() if name.upper().startswith(names)}


def share_of_ld_so(box, program, arguments, seconds):
    """Of a native run's samples, those in ld.so or in the kernel on its behalf."""
    runs = max(3, round(1 / seconds))
    loop = f"for run in $(seq {runs}); do {shlex.join([program, *arguments])}; done"
    # Without -N, perf links each library into its cache, which changes the file's stamp.
    box.run(
        require("perf"),
        "record",
        "-N",
        "-q",
        "-g",
        "-F",
        "10000",
        "-o",
        "samples",
        "sh",
        "-c",
        loop,
    )
    samples = box.run("perf", "script", "-i", "samples", "-F", "comm,ip,dso").stdout.split("\n\n")
    owners = [
        next((line for line in sample.splitlines()[1:] if "kernel" not in line), "")
        for sample in samples
        if not sample.lstrip().startswith("sh ")
    ]
    return sum("ld-linux" in owner for owner in owners) / len(owners)


def compare(box, work, runs):
    """A row of the table, and whether it meets its goal."""
    name, *arguments = shlex.split(work.line)
    program = prepare(box, name)
    prelinked = built(box, wrapper(box, program))

    def result_of(file):
        printed = box.run(file, *arguments).stdout
        return printed, work.output and (box.dir / work.output).read_bytes()

    result_of(program)  # some fill a cache at first
    learn_plugins(box, lambda: result_of(prelinked))
    with only_prelinked_plugins(box):
        assert result_of(prelinked) == result_of(program)
        native, ours = interleave([command(box, f, *arguments) for f in (program, prelinked)], runs)
    plugins = plugins_of(box, prelinked).values()
    count = f"{sum(plugin['prelinked'] for plugin in plugins)} of {len(plugins)}"
    share = share_of_ld_so(box, program, arguments, native.median)
    saved = (1 - ours.median / native.median) / share
    row = [work.label, count, native, ours, ratio(native, ours), f"{share:.0%}", f"{saved:.0%}"]
    return row, native.median / ours.median >= work.goal if work.goal else saved > 0.5


def speed(options):
    rows, goals = [], []
    for work in (work for work in WORK if options.only in work.label):
        with Sandbox() as box:
            row, is_met = compare(box, work, options.runs)
        rows.append(row)
        goal = f"{work.goal}x" if work.goal else "most of ld.so's share"
        goals.append((f"{work.label}: {goal}", is_met))
    headers = ["Work", "Prelinked", "execve, ms", "OMOS, ms", "Ratio", "ld.so's share", "Saved"]
    print_table(headers, rows)
    for goal in goals:
        print_goal(*goal)
    print()


def with_fresh_plugins(box, file, runs):
    """A function that runs a script whose five modules are new copies each time."""
    modules = ["_ctypes", "_decimal", "_json", "_sqlite3", "_ssl"]
    imports = "import ctypes, decimal, json, sqlite3, ssl"
    commands = []
    for _ in range(runs + 2):
        folder = Path(tempfile.mkdtemp(dir=box.dir))
        for module in modules:
            shutil.copy(next(Path("/usr/lib").glob(f"python3.*/lib-dynload/{module}.*")), folder)
        commands.append(command(box, file, "-c", imports, env={"PYTHONPATH": folder}))
    return lambda: commands.pop()()


def unseen(options):
    with Sandbox() as box, Sandbox(prefix=options.against or box.prefix) as other:
        ways = [(box, PYTHON), (box, built(box, wrapper(box, PYTHON)))]
        if options.against:
            ways.append((other, built(other, wrapper(other, PYTHON))))
        runs = 5 * options.runs
        samples = {
            "`python3 -c pass`": interleave([command(*way, "-c", "pass") for way in ways], runs),
            "Five modules that were never seen": interleave(
                [with_fresh_plugins(*way, runs) for way in ways], runs
            ),
        }
        assert box.ctl_json("stats")["plugin_sets"] == 0
    rows = [
        [label, native, ours, ratio(native, ours), *(ratio(old, ours) for old in older)]
        for label, (native, ours, *older) in samples.items()
    ]
    headers = ["Work", "execve, ms", "OMOS, ms", "Ratio", "Against the older OMOS"]
    print_table(headers[: len(rows[0])], rows)


def cpython(_):
    def outcomes(file):
        box.run(file, "-m", "test", "--junit-xml", "results.xml", *CPYTHON_TESTS, status=None)
        cases = ElementTree.parse(box.dir / "results.xml").iter("testcase")
        kinds = {"error", "failure", "skipped"}
        return sorted(
            (case.get("name"), next((part.tag for part in case if part.tag in kinds), "passed"))
            for case in cases
        )

    with Sandbox() as box:
        prelinked = built(box, wrapper(box, PYTHON))
        native = outcomes(PYTHON)
        learn_plugins(box, lambda: outcomes(prelinked))
        with only_prelinked_plugins(box):
            assert outcomes(prelinked) == native
        count = sum(plugin["prelinked"] for plugin in plugins_of(box, prelinked).values())
    totals = dict(collections.Counter(outcome for _, outcome in native))
    print(f"CPython's tests give the native results, {totals}, with {count} plugins prelinked.\n")


def replace(options):
    replacements = 20 if options.quick else 1000
    with Sandbox() as box:
        prelinked = race(box, replacements, learn_every=10)
    print(f"{replacements} replacements of a plugin, {prelinked} of them of a prelinked version:")
    print("no launch, and no process that ran throughout, got a stale one.")


def main():
    options = parse_options(__doc__, runs=40, add_arguments=add_arguments)
    print_machine()
    for name, part in zip(PARTS, (speed, unseen, cpython, replace), strict=True):
        if name in (options.part or PARTS):
            part(options)


if __name__ == "__main__":
    main()
