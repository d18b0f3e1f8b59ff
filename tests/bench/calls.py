"""Run time of loops that call into libraries, with each pass alone and together."""

from harness import Sandbox, quoted
from measure import (
    command,
    interleave,
    parse_options,
    print_goal,
    print_machine,
    print_table,
    ratio,
)

# Each has a variable, so that a call touches code and data.
SMALL_LIBRARY = "static unsigned calls; unsigned f%d(unsigned x) { return x * %d + ++calls; }"

# Libraries made from one template have their function at the same offset in a page, where all
# compete for the same few sets of the instruction cache and the branch predictor. Unrelated
# libraries do not. Each layout gives the padding in front of library n's function.
LAYOUTS = {"equal offsets": lambda n: 16, "varied offsets": lambda n: 16 + n * 37 % 240 * 16}

LIBC_LOOPS = {
    "expf": ("volatile float x = 0; LOOP x = expf(0.5f); return x < 1;", 1.06),
    "atoi": ('volatile int sum = 0; LOOP sum = atoi("1234"); return sum != 1234;', 1.03),
}

# Stripped libraries as simple as these are split by default. Most real ones stay whole, as these do
# once they have a symbol table.
VARIANTS = {
    "neither pass": ("whole", ["no-direct-calls"]),
    "default, libraries whole": ("whole", []),
    "split alone": ("stripped", ["no-direct-calls", "split"]),
    "default, libraries split": ("stripped", []),
}
SMALL_LIBRARIES_GOAL = 1.24


def script(box, program, switches):
    text = quoted(program)
    for switch in switches:
        text = f'(specialize "{switch}" {text})'
    return box.blueprint(text, "-".join([program.name, *switches]) + ".omos")


def build_small_libraries(box, count, rounds, padding):
    """The loop, by how it is linked."""
    objects = []
    (box.dir / "whole").mkdir()
    for n in range(count):
        text = f'asm(".text; .skip {padding(n)}, 0xcc");' + SMALL_LIBRARY % (n, 2 * n + 3)
        objects.append(box.compile(text, f"f{n}.o", "-O2", "-fPIC"))
        box.run("gcc", "-shared", objects[-1], "-o", f"whole/libf{n}.so")
        box.run("strip", f"whole/libf{n}.so", "-o", f"libf{n}.so")
    source = (
        "".join(f"unsigned f{n}(unsigned);" for n in range(count))
        + f"int main() {{ unsigned x = 0; for (int i = 0; i < {rounds}; i++) {{"
        + "".join(f"x = f{n}(x) >> 31;" for n in range(count))
        + "} return x > 1; }"
    )

    def link(name, folder, *flags):
        libraries = [f"-L{folder}", f"-Wl,-rpath,{folder}", *(f"-lf{n}" for n in range(count))]
        return box.compile(source, name, "-O2", *flags, *libraries)

    return {
        "stripped": link("loop", box.dir),
        "whole": link("loop-whole", box.dir / "whole"),
        "no-plt": link("loop-no-plt", box.dir, "-fno-plt"),
        "static": box.compile(source, "loop-static", "-O2", "-static", *objects),
    }


def small_libraries(box, options, layout):
    count, rounds = (4, 1000) if options.quick else (100, 200_000)
    loops = build_small_libraries(box, count, rounds, LAYOUTS[layout])
    files = {
        "`ld.so`": loops["stripped"],
        "`ld.so`, `-fno-plt`": loops["no-plt"],
        "`-static`": loops["static"],
    }
    for name, (kind, switches) in VARIANTS.items():
        files[f"OMOS: {name}"] = script(box, loops[kind], switches)
        box.ctl("build", files[f"OMOS: {name}"])
    samples = interleave([command(box, file) for file in files.values()], options.runs, warm_ups=1)
    print_table(
        [f"{rounds} rounds of calls to {count} libraries, {layout}", "ms", "Ratio"],
        [[name, sample, ratio(samples[0], sample)] for name, sample in zip(files, samples)],
    )
    gains = {name: samples[0].median / sample.median for name, sample in zip(files, samples)}
    print_goal(
        f"{SMALL_LIBRARIES_GOAL}x with the default passes",
        gains["OMOS: default, libraries split"] >= SMALL_LIBRARIES_GOAL,
    )
    print_goal("no slower with libraries whole", gains["OMOS: default, libraries whole"] >= 1)
    print()


def libc_loops(box, options):
    rounds = 1000 if options.quick else 10_000_000
    rows, goals = [], []
    for name, (body, goal) in LIBC_LOOPS.items():
        loop = body.replace("LOOP", f"for (int i = 0; i < {rounds}; i++)")
        # The functions are declared here, since glibc's headers turn atoi into strtol.
        source = f"float expf(float); int atoi(const char *); int main() {{ {loop} }}"
        program = box.compile(source, name, "-O2", "-fno-builtin", "-lm")
        files = [program, script(box, program, [])]
        box.ctl("build", files[1])
        native, image = interleave([command(box, file) for file in files], options.runs, warm_ups=1)
        rows.append([f"`{name}`", native, image, ratio(native, image)])
        goals.append((f"{goal}x for `{name}`", native.median / image.median >= goal))
    print_table([f"{rounds} calls", "`ld.so`, ms", "OMOS, ms", "Ratio"], rows)
    for text, met in goals:
        print_goal(text, met)


def main():
    options = parse_options(__doc__, runs=31)
    print_machine()
    print(f"Medians of {options.runs} interleaved runs, with quartiles; start-up is included.\n")
    for layout in LAYOUTS:
        with Sandbox() as box:
            small_libraries(box, options, layout)
    with Sandbox() as box:
        libc_loops(box, options)


if __name__ == "__main__":
    main()
