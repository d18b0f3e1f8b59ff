"""Private memory with the slid copy, clang's share of huge pages, and the idle daemon's size."""

import contextlib
import os
import shlex
import subprocess
from pathlib import Path

from harness import Sandbox, require, wait_until
from measure import parse_options, print_goal, print_table
from procfs import huge_share, is_waiting_on_pipe, total_kib
from startup_suite import COMMANDS

# Its assembly is more than a pipe holds, so clang stops near the end of its work.
SOURCE = "".join(f"int f{n}(int x) {{ return x * {n} / (x + {n}); }}\n" for n in range(400))
# The suite, with other arguments for the programs that write nothing to standard output.
WRITING_COMMANDS = [
    (name, *{"pdftotext": ["-listenc"], "php": ["-n", "-v"]}.get(name, ["--version"]))
    if name in ("true", "pdftotext", "cmake", "php", "python3")
    else (name, *arguments)
    for name, *arguments in COMMANDS
]


def private_kib(box, pid):
    """A process's anonymous memory, and all of the slid copy that it maps."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    inodes = {int(line.split()[4]) for line in lines if "omos-slid" in line}
    copies = {}
    for daemon in box.daemon_pids():
        for fd in Path(f"/proc/{daemon}/fd").iterdir():
            with contextlib.suppress(OSError):
                if "omos-slid" in os.readlink(fd):
                    copies[fd.stat().st_ino] = fd.stat().st_blocks // 2
    return total_kib(pid, "Anonymous") + sum(copies[inode] for inode in inodes)


def at_first_output(box, *command):
    """Private KiB, while a full pipe holds the command up."""
    reader, writer = os.pipe()
    os.write(writer, bytes(64 << 10))
    process = box.start(*command, stdout=writer)
    os.close(writer)
    wait_until(lambda: is_waiting_on_pipe(process.pid), f"{command} to write")
    size = private_kib(box, process.pid)
    with open(reader, "rb") as pipe:
        pipe.read()
    assert process.wait() == 0
    return size


def compare_suite(box, commands):
    rows, ratios = [], []
    for name, *arguments in commands:
        box.ctl("build", program := require(name))
        native = at_first_output(box, program, *arguments)
        sizes = [at_first_output(box, box.omos, program, *arguments) for _ in range(4)]
        ratios.append(max(sizes) / native)
        label = shlex.join([name, *arguments])
        rows.append([f"`{label}`", native, sizes[0], max(sizes[1:]), f"{ratios[-1]:.2f}"])
    headers = ["Private KiB", "execve", "Slid by the loader", "With a slid copy", "Worse ratio"]
    print_table(headers, rows)
    return max(ratios)


def while_compiling(box, *command):
    """Private MiB and huge-page share, once the command waits on one of its pipes."""
    process = box.start(*command, stdin=subprocess.PIPE)
    wait_until(lambda: is_waiting_on_pipe(process.pid), "clang to wait")
    figures = private_kib(box, process.pid) / 1024, huge_share(process.pid)
    errors = process.communicate("")[1]
    assert process.returncode == 0, errors
    return figures


def main():
    options = parse_options(__doc__)
    clang = require("clang-14")
    rows, shares = [], []
    with Sandbox(unprivileged=True) as box:
        box.ctl("build", clang)
        box.launch(clang, "--version")
        stages = {"Started": "-", "After compiling 400 functions": box.write("many.c", SOURCE)}
        for stage, source in stages.items():
            arguments = [clang, "-fintegrated-cc1", "-O2", "-S", "-o", "-", "-x", "c", source]
            native, _ = while_compiling(box, *arguments)
            image, share = while_compiling(box, box.omos, *arguments)
            rows.append([stage, f"{native:.1f}", f"{image:.1f}", f"{share:.1%}"])
            shares.append(share)
        daemon = box.ctl_json("status")["pid"]
        wait_until(lambda: options.quick or box.ctl_json("stats")["slid_copy_bytes"] == 0)
        idle, anonymous = (total_kib(daemon, counter) / 1024 for counter in ("Rss", "Anonymous"))
        worst = compare_suite(box, WRITING_COMMANDS[: 2 if options.quick else None])
    print_table(["clang", "Private MiB, execve", "OMOS", "Code on huge pages"], rows)
    print_table(["Idle daemon, resident MiB", "Anonymous"], [[f"{idle:.1f}", f"{anonymous:.1f}"]])
    print_goal("at most 1.1 times the native private memory", worst <= 1.1)
    print_goal("90% of the code on huge pages", min(shares) >= 0.9)
    print_goal("an idle daemon within 40 MiB", idle <= 40)


if __name__ == "__main__":
    main()
