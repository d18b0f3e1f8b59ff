"""From an edit to the end of a short run: a blueprint, beside wild and mold and their output."""

import ctypes
import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import built_links
import real_links
from harness import Sandbox, require
from link import PR_SET_CHILD_SUBREAPER, await_orphans, blueprint, linker_arguments
from measure import Sample, command, interleave, parse_options, print_goal, print_table
from real_links import Program

WARM_UPS = 3
GOALS = {"lua": 1.5, "sqlite": 1.5, "sqlite+lua": 1.5, "python": 2, "llvm": 4, "llvm member": 2}
EXTRAS = ["lua, new call", "llvm, new member", "llvm, still running", "gmock"]
LLVM_ARCHIVE, LLVM_MEMBER = "libLLVMCore.a", "Core.cpp.o"
Edit = Callable[[int], None]

# Each version has other code, of another size, and another string. It runs before main.
EDITED = r"""
#include <stdio.h>
#include <stdlib.h>
__attribute__((constructor)) static void edited(void) {
  volatile int sum = %(version)d;
  %(statements)s
  if (getenv("SHOW_VERSION")) fputs("version %(version)d\n", stderr);
}
"""


def edited_text(version: int, extra: str = "") -> str:
    statements = "".join(f"sum += sum * {step};" for step in range(version * 7 % 23))
    return EDITED % {"version": version, "statements": statements + extra}


def with_versions(
    box: Sandbox, original: Path, count: int, extra: Callable[[int], str]
) -> list[bytes]:
    """The object with each version of the edited function in it."""
    versions = []
    for version in range(count):
        added = box.compile(edited_text(version, extra(version)), "added.o", "-O2", "-fPIC")
        box.run(require("ld.bfd"), "-r", original, added, "-o", "version.o")
        versions.append((box.dir / "version.o").read_bytes())
    return versions


def object_edit(
    box: Sandbox, file: Path, count: int, extra: Callable[[int], str] = lambda _: ""
) -> Edit:
    versions = with_versions(box, file, count, extra)

    def edit(version: int) -> None:
        file.unlink()  # as the assembler does
        file.write_bytes(versions[version])

    return edit


def member_edit(box: Sandbox, real: Program, count: int) -> Edit:
    at = next(at for at, path in enumerate(real.inputs) if str(path).endswith(LLVM_ARCHIVE))
    archive = real.inputs[at] = shutil.copy(real.inputs[at], box.dir)
    box.run("ar", "x", archive, LLVM_MEMBER)
    change_object = object_edit(box, box.dir / LLVM_MEMBER, count)

    def edit(version: int) -> None:
        change_object(version)
        box.run("ar", "rcs", archive, LLVM_MEMBER)

    return edit


def sqlite_with_lua(box: Sandbox) -> Program:
    sqlite, lua = real_links.sqlite(box), real_links.lua(box)
    box.run("objcopy", "--redefine-sym", "main=sqlite_main", sqlite.inputs[0])
    box.run("objcopy", "--redefine-sym", "main=lua_main", lua.inputs[0])
    both = "int sqlite_main(int, char **), lua_main(int, char **);"
    both += "int main(int n, char **v) { return sqlite_main(n, v) || lua_main(n, v + 1); }"
    inputs = [box.compile(both, "both.o"), *sqlite.inputs, *lua.inputs]
    return Program(
        "gcc", inputs, ["-lm"], sqlite.arguments + lua.arguments, sqlite.expected + lua.expected
    )


def generated(box: Sandbox, objects: int) -> Program:
    """So many objects of 100 functions, each of which calls one of the next object."""
    for number in range(objects):
        lines = []
        for function in range(100):
            name, callee = f"f{number}_{function}", f"f{(number + 1) % objects}_{function}"
            lines.append(f".globl {name}; .type {name}, @function; {name}: .cfi_startproc")
            lines.append(f"sub $1, %edi; jg {callee}; .fill 100, 1, 0x90; ret; .cfi_endproc")
        box.write(
            f"part{number}.s", "\n".join([*lines, '.section .note.GNU-stack, "", @progbits\n'])
        )
        box.run("as", f"part{number}.s", "-o", f"part{number}.o")
    main = box.compile("void f0_0(int); int main(void) { f0_0(5); }", "main.o")
    parts = [box.dir / f"part{number}.o" for number in range(objects)]
    return Program("gcc", [*parts, main], ["-rdynamic"], [], "")


def after_edits(
    edit: Edit, ways: list[Callable[[], object]], runs: int
) -> tuple[list[Sample], int]:
    """Every run meets a version that no cache has seen. Also returns the next one."""
    versions: Iterator[int] = itertools.count()

    def between() -> None:
        await_orphans()
        edit(next(versions))

    between()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    times = interleave(ways, runs, WARM_UPS, between)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    return times, next(versions) - 1


def version_count(runs: int) -> int:
    return 3 * (runs + WARM_UPS) + 1


def race(
    box: Sandbox, real: Program, edit: Edit, runs: int, holds_file: bool = False
) -> list[Sample]:
    """The blueprint, wild and mold."""
    script = blueprint(box, real._replace(flags=[f for f in real.flags if f != "-rdynamic"]))
    box.run(script, *real.arguments)  # the daemon starts, and there is an image
    arguments = linker_arguments(box, real)

    def link_and_run(linker: object, name: str) -> Callable[[], object]:
        link = command(box, linker, *arguments, "-o", name)
        run = command(box, box.dir / name, *real.arguments)
        return lambda: (link(), run())

    held = []

    def edit_and_hold(version: int) -> None:
        edit(version)
        files = box.cache.glob(f"work/*/*/{script.name}")
        held[:] = [file.open("rb") for file in sorted(files, key=os.path.getmtime)[-1:]]

    ways = [command(box, script, *real.arguments)]
    ways += [link_and_run(built_links.wild(), "wild"), link_and_run(require("mold"), "mold")]
    times, version = after_edits(edit_and_hold if holds_file else edit, ways, runs)
    last = box.run(script, *real.arguments, env={"SHOW_VERSION": 1})
    assert last.stderr == f"version {version}\n" and real.expected in last.stdout
    return times


def real_program(name: str, runs: int) -> list[Sample]:
    with Sandbox() as box:
        base = name.split(",")[0].split()[0]
        source = built_links if base == "gmock" else real_links
        real = sqlite_with_lua(box) if base == "sqlite+lua" else getattr(source, base)(box)
        real = real._replace(
            inputs=[Path(shutil.copy(real.inputs[0], box.dir / "own.o")), *real.inputs[1:]]
        )
        if base == "python":
            real = real._replace(arguments=["-S", "-c", "print(1)"], expected="1\n")
        count = version_count(runs)
        if name == "llvm member":
            return race(box, real, member_edit(box, real, count), runs)
        callee = {"lua, new call": "lua_gettop", "llvm, new member": "LLVMVerifyModule"}.get(name)

        def extra(version: int) -> str:
            # Of any two runs of the blueprint, one has the call and the other has not.
            calls = f"void {callee}(void); if (sum == -77) {callee}();"
            return calls if callee and version // 3 % 2 else ""

        edit = object_edit(box, real.inputs[0], count, extra)
        return race(box, real, edit, runs, holds_file=name.endswith("running"))


def grown_program(objects: int, runs: int) -> list[Sample]:
    with Sandbox() as box:
        real = generated(box, objects)
        return race(box, real, object_edit(box, real.inputs[0], version_count(runs)), runs)


def source_project(files: int, runs: int) -> list[Sample]:
    """The blueprint, then ninja with wild: called directly, and through gcc as builds do."""
    with Sandbox() as box:
        names = [f"part{number}" for number in range(files - 1)]
        box.write("src/project.h", "".join(f"int {name}(const char *);\n" for name in names))
        head = (
            '#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n#include "project.h"\n'
        )
        for name in names:
            body = 'char text[64]; snprintf(text, sizeof text, "%s1", word); return atoi(text);'
            box.write(f"src/{name}.c", f"{head}int {name}(const char *word) {{ {body} }}\n")
        calls = " + ".join(f'{name}("")' for name in names)
        box.write("src/main.c", f'{head}int main(void) {{ printf("%d\\n", {calls}); }}\n')
        original = (box.dir / "src/part0.c").read_text()
        script = box.blueprint(
            '(merge /lib/crt0.o (source "c" (glob "src/*.c") "-g -Wall") /lib/libc)'
        )
        box.run(script)
        box.write("linker/ld", built_links.wild().read_bytes(), 0o755)
        ways = [command(box, script)]
        for folder in ("direct", "driver"):
            objects = [f"{folder}/{name}.o" for name in ("main", *names)]
            words = linker_arguments(box, Program("gcc", objects, [], [], ""))
            link = f"linker/ld {' '.join(words)}" if folder == "direct" else "gcc -Blinker $in"
            rules = [
                f"builddir = {folder}",
                "rule cc\n  command = gcc -O2 -fPIC -g -Wall -MD -MF $out.d -c $in -o $out",
                "  depfile = $out.d\n  deps = gcc",
                f"rule link\n  command = {link} -o $out",
                *(f"build {name}: cc src/{Path(name).stem}.c" for name in objects),
                f"build {folder}/program: link {' '.join(objects)}\n",
            ]
            box.write(f"{folder}.ninja", "\n".join(rules))
            build = command(box, require("ninja"), "-f", f"{folder}.ninja")
            run = command(box, box.dir / folder / "program")
            ways.append(lambda build=build, run=run: (build(), run()))  # type: ignore[misc]

        def edit(version: int) -> None:
            box.write("src/part0.c", original + edited_text(version))

        times, version = after_edits(edit, ways, runs)
        last = box.run(script, env={"SHOW_VERSION": 1})
        assert (last.stdout, last.stderr) == (f"{files - 1}\n", f"version {version}\n")
        return times


def gain(times: list[Sample]) -> float:
    return min(peer.median for peer in times[1:]) / times[0].median


def print_races(headers: list[str], races: dict[str, list[Sample]]) -> None:
    if races:
        rows = [[name, *times, f"{gain(times):.2f}x"] for name, times in races.items()]
        print_table([*headers, "Ratio"], rows)


def main() -> None:
    names = [*GOALS, *EXTRAS, "growth", "project"]
    options = parse_options(
        __doc__,
        runs=21,
        add_arguments=lambda parser: parser.add_argument("--only", choices=names, action="append"),
    )
    chosen = options.only or (["lua", "growth", "project"] if options.quick else names)
    peers = ["Blueprint, ms", "wild and run, ms", "mold and run, ms"]
    real = {name: real_program(name, options.runs) for name in chosen if name in (*GOALS, *EXTRAS)}
    print_races(["Program", *peers], real)
    for name in GOALS.keys() & real.keys():
        print_goal(f"{name}: {GOALS[name]}x", gain(real[name]) >= GOALS[name])
    if "growth" in chosen:
        sizes = (2, 20) if options.quick else (10, 100, 1000)
        grown = {str(objects): grown_program(objects, options.runs) for objects in sizes}
        print_races(["Objects", *peers], grown)
        steps = [b[0].median / a[0].median for a, b in itertools.pairwise(grown.values())]
        spelled = ", ".join(f"{step:.2f}x" for step in steps)
        print_goal(f"ten times the program, at most twice as slow ({spelled})", max(steps) <= 2)
    if "project" in chosen:
        files = 5 if options.quick else 100
        times = source_project(files, options.runs)
        headers = ["Sources", "Blueprint, ms", "ninja, wild and run, ms", "With gcc's driver, ms"]
        print_races(headers, {str(files): times})
        print_goal("sooner than ninja and wild", gain(times) > 1)


if __name__ == "__main__":
    main()
