"""Ten LLVM tools: their cache space against the largest alone, and their memory against execve."""

import os
import subprocess

from harness import Sandbox, require, wait_until
from measure import parse_options, print_goal, print_table
from procfs import is_waiting_on_pipe, mappings

# Each reads its standard input, and so waits once it has started.
TOOLS = {
    "llvm-nm": ["-"],
    "llvm-as": [],
    "llvm-dis": [],
    "llvm-size": ["-"],
    "llvm-objdump": ["-h", "-"],
    "llvm-readobj": ["-"],
    "llvm-mc": [],
    "llvm-cxxfilt": [],
    "llc": [],
    "opt": [],
}
MIB = 1 << 20


def region_bytes(box, program):
    files = box.ctl_json("show", program)["cache"]["region_files"]
    return {file["path"]: file["bytes"] for file in files}


def memory_mib(box, commands):
    """The PSS of the commands running together: on huge pages, anonymous, the rest, and all."""
    processes = [box.start(*words, stdin=subprocess.PIPE) for words in commands]
    for process in processes:
        wait_until(lambda pid=process.pid: is_waiting_on_pipe(pid), "a tool to wait")
    found = [mapping for process in processes for mapping in mappings(process.pid)]
    for process in processes:
        process.communicate("")
    total = sum(m.kib["Pss"] for m in found)
    huge = sum(m.kib["Pss"] for m in found if m.huge_kib)
    anonymous = sum(m.kib["Anonymous"] for m in found)
    return [kib / 1024 for kib in (huge, anonymous, total - huge - anonymous, total)]


def main():
    options = parse_options(__doc__)
    names = list(TOOLS)[: 3 if options.quick else None]
    programs = [os.path.realpath(require(f"{name}-14")) for name in names]
    native = [[program, *TOOLS[name]] for program, name in zip(programs, names)]
    with Sandbox() as box:
        images = [region_bytes(box, program) for program in programs]
        largest = max(sum(image.values()) for image in images) / MIB
        together = sum({k: v for image in images for k, v in image.items()}.values()) / MIB
        cache = box.ctl_json("stats")["disk_bytes"] / MIB

        small = [
            [
                box.blueprint(
                    f'(specialize "no-hugepages" (specialize "lib-constrained" "{program}"))', name
                ),
                *words,
            ]
            for name, (program, *words) in zip(names, native)
        ]
        memory = {
            "execve": memory_mib(box, native),
            "OMOS": memory_mib(box, [[box.omos, *words] for words in native]),
            'OMOS, "no-hugepages" and "lib-constrained"': memory_mib(box, small),
        }
    print_table(
        ["Tools", "Regions of the largest, MiB", "Of all", "Ratio", "Whole cache"],
        [
            [
                len(names),
                f"{largest:.0f}",
                f"{together:.0f}",
                f"{together / largest:.2f}x",
                f"{cache:.0f}",
            ]
        ],
    )
    print_table(
        ["PSS together, MiB", "Huge pages", "Anonymous", "Small file pages", "All"],
        [[way, *(f"{mib:.1f}" for mib in figures)] for way, figures in memory.items()],
    )
    print("A huge page is resident whole, however little of it runs.\n")
    print_goal("at most 1.5x the cache space of the largest", cache <= 1.5 * largest)
    for way in list(memory)[1:]:
        print_goal(f"no more memory than execve ({way})", memory[way][-1] <= memory["execve"][-1])


if __name__ == "__main__":
    main()
