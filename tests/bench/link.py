"""Links real programs: time and memory beside wild and mold, then the image against -static."""

import ctypes
import os
import shlex

import built_links
import real_links
from harness import Sandbox, quoted, require
from measure import command, interleave, parse_options, print_goal, print_table

WANTED_RATIO = 1.25
PR_SET_CHILD_SUBREAPER = 36
# The last two were chosen after the linker was tuned.
COLD_ONLY = ["gmock", "ripgrep", "clang", "openssl"]
START_UP_ALLOWANCE = 0.1e-3  # seconds
# Arguments that keep a program busy for some tenths of a second, and what it then prints.
LONG_RUNS = {
    "sqlite": (
        [
            "with n(i) as (select 1 union all select i+1 from n where i<1000000) select max(i) from n"
        ],
        "1000000\n",
    ),
    "lua": (["local n = 0 for i = 1, 1000000 do n = n + #tostring(i) end print(n)"], "5888896\n"),
    "python": (["-S", "-c", "print(sum(len(str(i + 1)) for i in range(1000000)))"], "5888896\n"),
    "llvm": (
        ["".join(f"define i32 @f{n}() {{ %x = mul i32 6, 7 ret i32 %x }}" for n in range(1000))],
        "folded\n",
    ),
}


def linker_arguments(box, real):
    """What the compiler would pass to its linker."""
    words = [real.driver, "-###", "-fno-use-linker-plugin", *real.inputs, *real.flags]
    line = next(line for line in box.run(*words).stderr.splitlines() if "collect2" in line)
    return shlex.split(line)[1:]


def peak_megabytes(box, *words):
    return int(box.run(require("time"), "-f", "%M", *words).stderr.splitlines()[-1]) / 1024


def check(box, real, program):
    call = "import ctypes, sys; print(getattr(ctypes.CDLL(sys.argv[1]), sys.argv[2])())"
    caller = ["python3", "-c", call] if "-shared" in real.flags else []
    assert box.run(*caller, program, *real.arguments).stdout == real.expected


def await_orphans():
    """All three linkers leave their clean-up to a child, which must not slow the next one down."""
    try:
        while True:
            os.wait()
    except ChildProcessError:
        return


def cold_links(box, real, runs):
    """The times with each linker's defaults, and its peak memory in one process."""
    arguments = linker_arguments(box, real)
    linkers = {"omos": box.ld, "wild": built_links.wild(), "mold": require("mold")}
    commands = [[path, *arguments, "-o", name] for name, path in linkers.items()]
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    times = interleave([command(box, *words) for words in commands], runs, between=await_orphans)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    memory = [
        peak_megabytes(box, *words, *["--no-fork"] * (words[0] != box.ld)) for words in commands
    ]
    box.run(real.driver, "-fuse-ld=bfd", *real.inputs, *real.flags, "-o", "gnu")
    for name in ("gnu", *linkers):
        check(box, real, box.dir / name)
    return times, memory


def blueprint(box, real, suffix=""):
    libraries = ["libstdc++"] * (real.driver == "g++") + ["libm", "libc"]
    operands = ["/lib/crt0.o", *map(quoted, real.inputs)]
    names = [flag[2:] for flag in real.flags if flag.startswith("-l") and flag != "-lm"]
    operands += [f'(library ":lib{name}.{"a" if suffix else "so"}")' for name in names]
    operands += [f"/lib/{name}{suffix}" for name in libraries]
    return box.blueprint(f"(merge {' '.join(operands)})", f"program{suffix}.omos")


def beside_static(box, real, runs):
    box.run(real.driver, "-static", *real.inputs, *real.flags, "-o", "static")
    programs = [box.dir / "static", blueprint(box, real, "-static"), blueprint(box, real)]
    for program in programs:
        check(box, real, program)
    return interleave([command(box, program, *real.arguments) for program in programs], runs)


def main():
    def add_arguments(parser):
        parser.add_argument("--only", choices=[*LONG_RUNS, *COLD_ONLY], action="append")
        parser.add_argument("--links-only", action="store_true", help="leave the images out")

    options = parse_options(__doc__, runs=9, add_arguments=add_arguments)
    names = options.only or (["lua"] if options.quick else [*LONG_RUNS, *COLD_ONLY])
    cold, started, ran = {}, {}, {}
    for name in names:
        runs = min(options.runs, 3) if name == "llvm" else options.runs
        with Sandbox() as box:
            real = getattr(built_links if name in COLD_ONLY else real_links, name)(box)
            cold[name] = cold_links(box, real, options.runs * 3)
            if options.links_only or name in COLD_ONLY:
                continue
            if name == "python":  # without plugins, which neither program here could load
                real = real._replace(arguments=["-S", "-c", "print(1)"], expected="1\n")
            real = real._replace(flags=[flag for flag in real.flags if flag != "-rdynamic"])
            started[name] = beside_static(box, real, runs * 20)
            arguments, expected = LONG_RUNS[name]
            busy = real._replace(arguments=arguments, expected=expected)
            ran[name] = beside_static(box, busy, options.runs * 3)

    ratios = {
        name: min(t.median for t in times[1:]) / times[0].median
        for name, (times, _) in cold.items()
    }
    print_table(
        ["Cold link", "OMOS, ms", "wild, ms", "mold, ms", "Ratio", "MiB, in that order"],
        [
            [name, *times, f"{ratios[name]:.2f}x", ", ".join(f"{m:.0f}" for m in memory)]
            for name, (times, memory) in cold.items()
        ],
    )
    print_goal(f"{WANTED_RATIO}x the faster of the two", min(ratios.values()) >= WANTED_RATIO)
    print_goal("no more memory than either", all(m[0] == min(m) for _, m in cold.values()))
    if not started:
        return
    print()
    for title, results in (("Short run", started), ("Long run", ran)):
        print_table(
            [title, "-static, ms", "Image with static libc, ms", "Image with shared libc, ms"],
            [[name, *times] for name, times in results.items()],
        )
    for column, libc in ((1, "static"), (2, "shared")):
        lag = max(times[column].median - times[0].median for times in started.values())
        print_goal(f"with {libc} libc, within 0.1 ms of -static", lag <= START_UP_ALLOWANCE)
        keeps_up = all(times[column].median <= times[0].median for times in ran.values())
        print_goal(f"with {libc} libc, a long run no slower than -static", keeps_up)


if __name__ == "__main__":
    main()
