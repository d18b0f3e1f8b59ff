"""The cost of a hit with 10 and with 5,000 cached images.

Building that many takes minutes, so ten are built, and the rest are copies of their index records
under other values of OMOS_PATH. Each is launched once before the timing.
"""

import contextlib
import hashlib
import itertools
import os
import sqlite3
import struct
from pathlib import Path

import daemon_rig as rig
from harness import Sandbox
from measure import interleave, parse_options, print_goal, print_table

BUILT = 10


def search_path(number):
    return f"/none/{number}" if number >= BUILT else None


def launcher(box, program, number):
    variables = box.environment({"OMOS_PATH": search_path(number)})

    def launch():
        assert os.waitpid(os.posix_spawn(box.omos, [box.omos, program], variables), 0)[1] == 0

    return launch


def copy_records(box, count):
    """Follows cache/index.cc, cache/entry.cc and proto/records.proto."""
    stack_limit = struct.unpack_from("<Q", rig.request(""), 48)
    with contextlib.closing(sqlite3.connect(box.cache / "index.sqlite")) as index, index:
        built = index.execute(
            "SELECT * FROM entries JOIN records USING (id) ORDER BY file"
        ).fetchall()
        for number in range(BUILT, count):
            old, platform, file, *facts, _, record, report = built[number % BUILT]
            text = f"OMOS_PATH={search_path(number)}".encode()
            key = struct.pack("<Q", *stack_limit) + b"f" + file + b"\0v" + text + b"\0"
            new = hashlib.sha256(platform + key).hexdigest()[:16].encode()
            record += bytes([3 << 3 | 2, len(text)]) + text  # Entry.variables
            checksum = hashlib.sha256(record).hexdigest().encode()
            index.execute(
                "INSERT INTO entries VALUES (?,?,?,?,?,?,?,?)", (new, platform, file, *facts)
            )
            index.execute("INSERT INTO records VALUES (?,?,?,?)", (new, checksum, record, report))
            index.execute("INSERT INTO uses SELECT ?, digest FROM uses WHERE id = ?", (new, old))


def fill(box, count):
    """Returns a function that launches one image, and one that launches each in turn."""
    content = Path("/usr/bin/true").read_bytes()
    programs = [box.write(f"true{number}", content, 0o755) for number in range(BUILT)]
    for program in programs:
        box.launch(program)
    box.ctl("stop")
    copy_records(box, count)
    launches = [launcher(box, programs[number % BUILT], number) for number in range(count)]
    for launch in launches:
        launch()
    stats = box.ctl_json("stats")
    own = stats["this_daemon"]
    assert (stats["images"], own["hits"], own["builds"]) == (count, count, 0)
    turns = itertools.cycle(launches)
    return launches[0], lambda: next(turns)()


def main():
    options = parse_options(__doc__, runs=2500)
    count = 100 if options.quick else 5000
    with Sandbox() as small, Sandbox() as large:
        samples = interleave([*fill(small, BUILT), *fill(large, count)], options.runs)
        memory = int(rig.status_field(rig.daemon_pid(large), "VmRSS")) / 1024
    pairs = {"one image": samples[0::2], "each image in turn": samples[1::2]}
    ratios = {name: many.median / few.median for name, (few, many) in pairs.items()}
    print_table(
        ["Launching", f"{BUILT} images, ms", f"{count} images, ms", "Ratio"],
        [[name, *pair, f"{ratios[name]:.2f}"] for name, pair in pairs.items()],
    )
    print_goal("a hit costs the same within 10%", max(ratios.values()) <= 1.1)
    print_goal(f"the daemon holds at most 40 MiB (it holds {memory:.0f})", memory <= 40)


if __name__ == "__main__":
    main()
