"""Ten programs over common archives, multiplexed, against their static and dynamic builds."""

import subprocess

from harness import Sandbox, wait_until
from measure import parse_options, print_goal, print_table
from procfs import is_waiting_on_pipe, total_kib

ARCHIVES = 3
MEMBERS = 4
SYSTEM_FILES = ["/lib/x86_64-linux-gnu/libc.so.6", "/lib64/ld-linux-x86-64.so.2"]


def member_source(name, count):
    """One entry point that calls `count` functions of about 100 bytes."""
    functions = "".join(
        f"long {name}_{n}(long x) {{ for (int i = 0; i < x % 7; ++i) x = x * {n + 3} / (i + {n + 1}) ^ x >> 3; return x; }}\n"
        for n in range(count)
    )
    calls = "".join(f"x += {name}_{n}(x & 255);" for n in range(count))
    return f"{functions}long {name}(long x) {{ {calls} return x; }}"


def build_libraries(box, functions):
    """Each as an archive and as a shared library. Returns the members' entry points."""
    entries = []
    for archive in range(ARCHIVES):
        names = [f"part{archive}_{member}" for member in range(MEMBERS)]
        objects = [
            box.compile(member_source(name, functions), f"{name}.o", "-fPIC") for name in names
        ]
        box.run("ar", "rc", f"lib{archive}.a", *objects)
        box.run("gcc", "-shared", *objects, "-o", f"lib{archive}.so")
        entries += names
    return entries


def build_programs(box, count, entries):
    """Each program uses three quarters of the members."""
    archives = [f"lib{archive}.a" for archive in range(ARCHIVES)]
    libraries = [box.dir / f"lib{archive}.so" for archive in range(ARCHIVES)]
    names = [f"tool{number}" for number in range(count)]
    for number, name in enumerate(names):
        used = [entry for index, entry in enumerate(entries) if (index + number) % 4]
        text = "".join(f"long {entry}(long);" for entry in used)
        total = " + ".join(f"{entry}({number})" for entry in used)
        box.compile(
            f'#include <stdio.h>\n{text} int main() {{ printf("%ld", {total}); getchar(); }}',
            f"{name}.o",
        )
        box.run("gcc", "-static", f"{name}.o", *archives, "-o", f"{name}.static")
        box.run("gcc", f"{name}.o", *libraries, "-o", f"{name}.dynamic")
    for suffix in ("", "-static"):
        members = (
            f"(list {name} (merge /lib/crt0.o {name}.o {' '.join(archives)} /lib/libc{suffix}))"
            for name in names
        )
        box.blueprint(f"(multiplex {' '.join(members)})", f"all{suffix}")
        box.ctl("export", f"all{suffix}", "-o", f"all{suffix}.exported")
    return names, libraries


def measure(box, commands):
    """The PSS in KiB of the commands running together, and what they print."""
    processes = [
        box.start(box.dir / words[0], *words[1:], stdin=subprocess.PIPE) for words in commands
    ]
    for process in processes:
        wait_until(lambda pid=process.pid: is_waiting_on_pipe(pid), "a program to wait")
    memory = sum(total_kib(process.pid, "Pss") for process in processes)
    return memory, [process.communicate("")[0] for process in processes]


def main():
    options = parse_options(__doc__)
    with Sandbox() as box:
        entries = build_libraries(box, 10 if options.quick else 400)
        names, libraries = build_programs(box, 3 if options.quick else 10, entries)

        def kib(files):
            return sum((box.dir / file).stat().st_size for file in files) // 1024

        def separate(kind, *shared):
            files = [f"{name}.{kind}" for name in names]
            return kib([*files, *shared]), *measure(box, [[file] for file in files])

        def multiplexed(script):
            files = [
                region["path"]
                for region in box.ctl_json("show", box.dir / script)["cache"]["region_files"]
            ]
            return kib(files), *measure(box, [[script, name] for name in names])

        def exported(file):
            return kib([file]), *measure(box, [[file, name] for name in names])

        results = {
            "Static": separate("static"),
            "Dynamic": separate("dynamic", *libraries),
            "Multiplexed image, static libc": multiplexed("all-static"),
            "Multiplexed image, with its copy of libc.so": multiplexed("all"),
            "Multiplexed and exported, static libc": exported("all-static.exported"),
            "Multiplexed and exported, shared libc": exported("all.exported"),
        }
    assert len({tuple(output) for _, _, output in results.values()}) == 1
    system = kib(SYSTEM_FILES)
    figures = {
        way: [disk, disk + (0 if "static" in way.lower() else system), memory]
        for way, (disk, memory, _) in results.items()
    }
    headers = ["Build", "Own files, KiB", "With the system's libc, if needed", "PSS together, KiB"]
    print_table(headers, [[way, *row] for way, row in figures.items()])
    print("Other processes share the pages of the system's libc, which lowers its users' PSS.\n")
    for way in list(results)[2:]:
        for column, what in ((1, "disk, libc included,"), (2, "PSS")):
            least = min(figures["Static"][column], figures["Dynamic"][column])
            print_goal(f"{way}: less {what} than both", figures[way][column] < least)


if __name__ == "__main__":
    main()
