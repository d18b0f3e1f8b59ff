"""Programs that load their code by dlopen: by execve, from an image alone, and with plugins."""

import re
import shlex
import struct
import zlib
from dataclasses import dataclass, field

from harness import Sandbox, quoted, require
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

PYTHON = "/usr/bin/python3"


@dataclass
class Work:
    line: str
    goal: float | None = None
    output: str | None = None  # a file that it writes
    env: dict = field(default_factory=dict)


TUNED = [
    Work(f"{PYTHON} -c 'import cv2; print(cv2.__version__)'", 2.5),
    Work("gst-inspect-1.0 avdec_h264", 2.5),
    Work("php -r 'echo join(\" \", get_loaded_extensions());'", 1.8),
    Work("convert small.png small.jpg", 1.8, output="small.jpg"),
]
HELD_OUT = []


def add_arguments(parser):
    parser.add_argument("--only", metavar="TEXT", help="time only the commands that hold this")


def small_png(size=64):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + bytes((x * y) % 256 for x in range(3 * size)) for y in range(size))
    header = struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def without_plugins(box, program):
    text = f'(specialize "no-plugins" {quoted(program)})'
    return built(box, box.blueprint(text, f"no-plugins/{program.rpartition('/')[2]}"))


def result_of(box, file, arguments, work):
    printed = box.run(file, *arguments, env=work.env).stdout
    return printed, work.output and (box.dir / work.output).read_bytes()


def compare(box, work, runs):
    """The Samples of the three ways, and the number of plugins."""
    name, *arguments = shlex.split(work.line)
    program = require(name)
    prelinked = built(box, wrapper(box, program))
    files = [program, without_plugins(box, program), prelinked]
    expected = result_of(box, program, arguments, work)
    box.learn_plugins(lambda: box.run(prelinked, *arguments, env=work.env))
    with box.only_prelinked_plugins():
        assert all(result_of(box, file, arguments, work) == expected for file in files)
        samples = interleave([command(box, file, *arguments, env=work.env) for file in files], runs)
    plugins = box.ctl_json("show", prelinked, env=work.env)["plugins"]
    return samples, f"{sum(plugin['prelinked'] for plugin in plugins)} of {len(plugins)}"


def main():
    options = parse_options(__doc__, runs=40, add_arguments=add_arguments)
    print_machine()
    rows, goals = [], []
    for work in TUNED + HELD_OUT:
        if options.only and options.only not in work.line:
            continue
        with Sandbox() as box:
            box.write("small.png", small_png())
            (native, alone, prelinked), count = compare(box, work, options.runs)
        label = re.sub(r"^/usr/bin/", "", work.line)
        rows.append([label, count, native, ratio(native, alone), prelinked, ratio(native, prelinked)])
        if work.goal:
            goals.append((f"{label}: {work.goal}x", native.median / prelinked.median >= work.goal))
    print_table(["Command", "Prelinked", "execve, ms", "no-plugins", "OMOS, ms", "Ratio"], rows)
    for goal in goals:
        print_goal(*goal)


if __name__ == "__main__":
    main()
