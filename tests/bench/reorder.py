"""A program over LLVM's static libraries, as linked and as reordered by a record of one run."""

import real_links
from harness import Sandbox, quoted
from measure import command, interleave, parse_options, print_goal, print_table, ratio

GOAL = 1.10


def blueprint(box, real, *kinds):
    objects = f"(list {' '.join(map(quoted, real.inputs))})"
    for kind in kinds:
        objects = f'(specialize "{kind}" {objects})'
    libraries = " ".join(f'(library "{flag[2:]}")' for flag in real.flags if flag != "-lm")
    text = f"(merge /lib/crt0.o {objects} {libraries} /lib/libstdc++ /lib/libm /lib/libc)"
    script = box.blueprint(text, "-".join(("program", *kinds)))
    assert box.run(script, *real.arguments).stdout == real.expected
    return command(box, script, *real.arguments)


def main():
    options = parse_options(__doc__, runs=300)
    with Sandbox() as box:
        real = real_links.lua(box) if options.quick else real_links.llvm(box)
        blueprint(box, real, "monitor")
        times = {}
        for pages, switches in (("huge", []), ("small", ["no-hugepages"])):
            both = [blueprint(box, real, *switches), blueprint(box, real, "reorder", *switches)]
            times[pages] = interleave(both, options.runs)
    print_table(
        ["Code pages", "As linked, ms", "Reordered, ms", "Ratio"],
        [[pages, *pair, ratio(*pair)] for pages, pair in times.items()],
    )
    plain, reordered = times["huge"]
    print_goal(f"{GOAL:.2f}x with the default passes", plain.median / reordered.median >= GOAL)


if __name__ == "__main__":
    main()
