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

VARIANTS = {
    "Neither pass": ["no-direct-calls"],
    "Direct calls": [],
    "Split": ["no-direct-calls", "split"],
    "Both": ["split"],
}
SMALL_LIBRARIES_GOAL = 1.24


def script(box, program, switches):
    text = quoted(program)
    for switch in switches:
        text = f'(specialize "{switch}" {text})'
    return box.blueprint(text, "-".join([program.name, *switches]) + ".omos")


def build_small_libraries(box, count, rounds, padding):
    """The loop: linked as usual, with -fno-plt, and statically."""
    objects = []
    for n in range(count):
        text = f'asm(".text; .skip {padding(n)}, 0xcc");' + SMALL_LIBRARY % (n, 2 * n + 3)
        objects.append(box.compile(text, f"f{n}.o", "-O2", "-fPIC"))
        box.run("gcc", "-shared", "-s", objects[-1], "-o", f"libf{n}.so")
    source = (
        "".join(f"unsigned f{n}(unsigned);" for n in range(count))
        + f"int main() {{ unsigned x = 0; for (int i = 0; i < {rounds}; i++) {{"
        + "".join(f"x = f{n}(x) >> 31;" for n in range(count))
        + "} return x > 1; }"
    )
    shared = ["-O2", "-L.", f"-Wl,-rpath,{box.dir}", *(f"-lf{n}" for n in range(count))]
    return (
        box.compile(source, "loop", *shared),
        box.compile(source, "loop-no-plt", "-fno-plt", *shared),
        box.compile(source, "loop-static", "-O2", "-static", *objects),
    )


def small_libraries(box, options, layout):
    count, rounds = (4, 1000) if options.quick else (100, 200_000)
    usual, no_plt, static = build_small_libraries(box, count, rounds, LAYOUTS[layout])
    files = {"`ld.so`": usual, "`ld.so`, `-fno-plt`": no_plt, "`-static`": static}
    files |= {f"OMOS: {name.lower()}": script(box, usual, on) for name, on in VARIANTS.items()}
    samples = interleave([command(box, file) for file in files.values()], options.runs, warm_ups=1)
    print_table(
        [f"{rounds} rounds of calls to {count} libraries, {layout}", "ms", "Ratio"],
        [[name, sample, ratio(samples[0], sample)] for name, sample in zip(files, samples)],
    )
    gain = samples[0].median / samples[-1].median
    print_goal(f"{SMALL_LIBRARIES_GOAL}x with both passes", gain >= SMALL_LIBRARIES_GOAL)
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
