"""clang's anonymous memory and huge-page share for an ordinary user, and the idle daemon's size."""

import subprocess

from harness import Sandbox, require, wait_until
from measure import parse_options, print_goal, print_table
from procfs import huge_share, is_waiting_on_pipe, total_kib

# Its assembly is more than a pipe holds, so clang stops near the end of its work.
SOURCE = "".join(f"int f{n}(int x) {{ return x * {n} / (x + {n}); }}\n" for n in range(400))


def measure(box, *command):
    """Anonymous MiB and huge-page share, once the command waits on one of its pipes."""
    process = box.start(*command, stdin=subprocess.PIPE)
    wait_until(lambda: is_waiting_on_pipe(process.pid), "clang to wait")
    figures = total_kib(process.pid, "Anonymous") / 1024, huge_share(process.pid)
    errors = process.communicate("")[1]
    assert process.returncode == 0, errors
    return figures


def main():
    parse_options(__doc__)
    clang = require("clang-14")
    rows, parts, shares = [], [], []
    with Sandbox(unprivileged=True) as box:
        box.launch(clang, "--version")
        stages = {"Started": "-", "After compiling 400 functions": box.write("many.c", SOURCE)}
        for stage, source in stages.items():
            arguments = [clang, "-fintegrated-cc1", "-O2", "-S", "-o", "-", "-x", "c", source]
            native, _ = measure(box, *arguments)
            image, share = measure(box, box.omos, *arguments)
            rows.append([stage, f"{native:.1f}", f"{image:.1f}", f"{share:.1%}"])
            parts.append(image / native)
            shares.append(share)
        daemon = box.ctl_json("status")["pid"]
        idle, anonymous = (total_kib(daemon, counter) / 1024 for counter in ("Rss", "Anonymous"))
    print_table(["clang", "Anonymous MiB, execve", "OMOS", "Code on huge pages"], rows)
    print_table(["Idle daemon, resident MiB", "Anonymous"], [[f"{idle:.1f}", f"{anonymous:.1f}"]])
    print_goal("half the anonymous memory, once started", parts[0] <= 0.5)
    print_goal("90% of the code on huge pages", min(shares) >= 0.9)
    print_goal("an idle daemon within 40 MiB", idle <= 40)


if __name__ == "__main__":
    main()
