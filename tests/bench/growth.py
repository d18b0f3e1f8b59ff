"""How the time and memory of `ld` and `omosctl check` grow with ten times the input."""

from harness import Sandbox
from link import peak_megabytes
from measure import command, interleave, parse_options, print_goal, print_table

ALLOWED_GROWTH = 12


def assemble(box, name, lines):
    lines = [*lines, '.section .note.GNU-stack,"",@progbits']
    box.write(f"{name}.s", "\n".join(lines) + "\n")
    box.run("as", f"{name}.s", "-o", f"{name}.o")
    return f"{name}.o"


def sections(box, count):
    """A chain of functions, each in a section of its own, with unwind tables."""
    function = '.section .text.f{0},"ax"\n.globl f{0}\nf{0}: .cfi_startproc\njmp f{1}\n.cfi_endproc'
    lines = (function.format(n, (n + 1) % count) for n in range(count))
    return ["--gc-sections", "--eh-frame-hdr", "-e", "f0", assemble(box, f"sections{count}", lines)]


def symbols(box, count):
    """Exported variables that point to each other."""
    lines = (f".data\n.globl v{n}\nv{n}: .quad v{n * 7 % count}" for n in range(count))
    return ["-shared", assemble(box, f"symbols{count}", lines)]


def members(box, count):
    """An archive in which each member needs the one before it, the worst order for a sweep."""
    count //= 10
    template = (
        box.dir / assemble(box, "member", [".globl AAAAAAAA", "AAAAAAAA: jmp BBBBBBBB"])
    ).read_bytes()
    archive = bytearray(b"!<arch>\n")
    for n in range(count):
        member = template.replace(b"AAAAAAAA", b"m%07d" % n).replace(
            b"BBBBBBBB", b"m%07d" % ((n - 1) % count)
        )
        archive += b"%-16s%-32s%-10d`\n" % (b"%d.o/" % n, b"0", len(member)) + member
    return ["-e", f"m{count - 1:07}", box.write(f"members{count}.a", bytes(archive))]


def programs(box, count):
    """A multiplex of stock programs."""
    operands = " ".join(f"(list p{n} /usr/bin/echo)" for n in range(count // 100))
    return box.write(f"programs{count}.omos", f"(multiplex {operands})")


def libraries(box, count):
    """A program with a folder of shared libraries."""
    library = box.compile("int shared;", "library.so").read_bytes()
    for n in range(count // 100):
        box.write(f"libraries{count}/{n}.so", library)
    return box.write(f"libraries{count}.omos", f"(merge /usr/bin/true libraries{count})")


def job(box, make, count):
    if make in (programs, libraries):
        return [box.omosctl, "check", make(box, count)]
    return [box.ld, *make(box, count), "-o", f"out{count}"]


def main():
    options = parse_options(__doc__, runs=7)
    small = 2_000 if options.quick else 30_000
    rows, growths = [], []
    with Sandbox() as box:
        for make in (sections, symbols, members, programs, libraries):
            jobs = [job(box, make, count) for count in (small, small * 10)]
            few, many = interleave([command(box, *words) for words in jobs], options.runs, 1)
            less, more = (peak_megabytes(box, *words) for words in jobs)
            growths += [many.median / few.median, more / less]
            time, memory = (f"{growth:.1f}x" for growth in growths[-2:])
            rows.append([make.__name__, few, many, time, f"{less:.0f}", f"{more:.0f}", memory])
    print_table(
        ["Ten times the", "Small, ms", "Large, ms", "Growth", "Small, MiB", "Large, MiB", "Growth"],
        rows,
    )
    print_goal(f"at most {ALLOWED_GROWTH} times the cost", max(growths) <= ALLOWED_GROWTH)


if __name__ == "__main__":
    main()
