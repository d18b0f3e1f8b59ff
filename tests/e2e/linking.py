"""Links through `cc -B` with OMOS's ld and with GNU ld, and compares what comes out."""

from harness import require

MODES = ["-pie", "-no-pie", "-static", "-static-pie"]


def link(box, *arguments, output="ours", driver="gcc", status=0):
    """Links with OMOS. Returns the output's path, or the messages if the link must fail."""
    result = box.run(require(driver), f"-B{box.ld.parent}", *arguments, "-o", output, status=status)
    if status:
        assert not (box.dir / output).exists()
        return result.stderr
    if "-r" not in arguments:
        assert b"Linker: OMOS" in (box.dir / output).read_bytes()
    return box.dir / output


def gnu_link(box, *arguments, output="theirs", driver="gcc"):
    box.run(require(driver), "-fuse-ld=bfd", *arguments, "-o", output)
    return box.dir / output


def readelf(box, file, *options):
    result = box.run(require("readelf"), "-W", *options, file)
    assert result.stderr == ""
    return result.stdout


def same_as_gnu(box, *arguments, run=(), driver="gcc", env=None):
    """Links both ways, runs both programs, and returns their common output."""
    ours = link(box, *arguments, driver=driver)
    readelf(box, ours, "--all")
    env = {"LD_LIBRARY_PATH": box.dir} | (env or {})
    output = box.run(ours, *run, env=env).stdout
    assert output == box.run(gnu_link(box, *arguments, driver=driver), *run, env=env).stdout
    return output


def dynamic_symbols(box, file, *options):
    """Each dynamic symbol as "KIND NAME@VERSION", without those that only mark addresses."""
    lines = box.run("nm", "-D", "--with-symbol-versions", *options, file).stdout.splitlines()
    return sorted(line[17:] for line in lines if line[17] != "A")


def needed(box, file):
    lines = readelf(box, file, "-d").splitlines()
    return [line.split("[")[1][:-1] for line in lines if "(NEEDED)" in line]


def c_object(box, name, source, *flags, **options):
    """Compiles C, with the usual headers included, into NAME.o."""
    headers = "".join(f"#include <{header}.h>\n" for header in ("stdio", "stdlib", "string"))
    return box.compile(headers + source, f"{name}.o", *flags, **options)


def asm_object(box, name, source, *flags):
    stack = '\n.section .note.GNU-stack,"",@progbits'
    return box.compile(source + stack, f"{name}.o", *flags, lang="asm")


def both(box, *arguments, **options):
    """The outputs of OMOS's ld and of GNU ld."""
    return link(box, *arguments, **options), gnu_link(box, *arguments, **options)


def both_direct(box, *arguments):
    """Likewise, without a compiler driver and its start-up files."""
    for linker, output in ((box.ld, "ours"), (require("ld.bfd"), "theirs")):
        box.run(linker, *arguments, "-o", output)
    return box.dir / "ours", box.dir / "theirs"


def both_refuse(box, *arguments, driver="gcc"):
    """Returns OMOS's message."""
    box.run(require(driver), "-fuse-ld=bfd", *arguments, "-o", "refused", status=1)
    return link(box, *arguments, output="refused", driver=driver, status=1)


def addresses(box, file):
    """The value of each defined symbol."""
    lines = box.run("nm", "--defined-only", file).stdout.splitlines()
    return {line[19:]: int(line[:16], 16) for line in lines}


def shared_object(box, name, source, *flags):
    """libNAME.so, from GNU ld."""
    return box.compile(source, f"lib{name}.so", f"-Wl,-soname,lib{name}.so", *flags)
