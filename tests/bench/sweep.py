"""Runs many installed programs with a harmless argument, both ways, and compares the results."""

import os
import shlex
import subprocess
from collections import Counter
from pathlib import Path

from harness import Sandbox
from measure import fastest_wrapper, parse_options, print_goal, print_table

TIME_LIMIT = 120


def add_arguments(parser):
    default = Path(__file__).with_name("sweep_programs.txt")
    parser.add_argument("--list", type=Path, default=default, help="a file like " + default.name)
    parser.add_argument("--fastest", action="store_true", help="use `omosctl wrap --fastest`")


def is_dynamic(path):
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        head = file.read(4096)
    return head.startswith(b"\x7fELF") and b"/ld-linux" in head


def installed_commands(listing):
    """The listed commands that are here, each file once however many names it has."""
    commands, arguments = {}, []
    for line in listing.read_text().splitlines():
        line = line.partition("#")[0].strip()
        if line.startswith("["):
            arguments = shlex.split(line[1:-1])
            continue
        for path in (Path("/usr/bin", name) for name in line.split()):
            if is_dynamic(path):
                commands.setdefault(path.resolve(), [path, *arguments])
    return list(commands.values())


def outcome(box, *command, env=None):
    try:
        result = box.run(*command, env=env, status=None, timeout=TIME_LIMIT, start_new_session=True)
    except subprocess.TimeoutExpired:
        return None, "", "no end within the time limit"
    return result.returncode, result.stdout, result.stderr


def judge(box, command, fastest):
    """Returns a verdict and its detail."""
    native = outcome(box, *command)
    if native[0] is None or native != outcome(box, *command):
        return "not comparable", "two native runs differ"
    launch = [box.omos, *command]
    if fastest:
        launch[:2] = [fastest_wrapper(box, command[0])]
    image = outcome(box, *launch)
    if image == native and not fastest:  # that may have been the quick image
        box.ctl("build", command[0])
        image = outcome(box, *launch)
    if image == native:
        return "image", ""
    if image[0] in (125, 126, 127) and image[2].startswith("omos:"):
        reason = image[2].splitlines()[0]
        image = outcome(box, *launch, env={"OMOS_STRICT": None})
        if image == native:
            return "fallback", reason
    # Such as groff, whose subprograms print in any order.
    if any(outcome(box, *command) != native for _ in range(30)):
        return "not comparable", "native runs differ among themselves"
    return "WRONG", next(f"{a!r:.150} for {b!r:.150}" for a, b in zip(image, native) if a != b)


def main():
    options = parse_options(__doc__, add_arguments=add_arguments)
    commands = installed_commands(options.list)[: 10 if options.quick else None]
    counts = Counter()
    with Sandbox(unprivileged=True) as box:
        for command in commands:
            verdict, detail = judge(box, command, options.fastest)
            counts[verdict] += 1
            if detail:
                print(f"- {command[0]}: {verdict}: {detail}")
    compared = len(commands) - counts["not comparable"]
    print()
    print_table(
        ["Programs compared", "From an image", "Fell back", "Wrong"],
        [[compared, counts["image"], counts["fallback"], counts["WRONG"]]],
    )
    print_goal("300 programs", compared >= 300)
    print_goal("98% from an image", counts["image"] >= 0.98 * compared)
    if counts["WRONG"] or not counts["image"]:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
