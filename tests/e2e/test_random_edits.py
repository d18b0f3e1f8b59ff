"""After each of many random edits, a blueprint behaves as a fresh link by GNU ld does.
OMOS_TEST_SEED chooses other edits."""

import os

import pytest
from daemon_rig import await_builds
from edited_program import EditedProgram
from harness import quoted, require

EDITS = 100
SEED = int(os.environ.get("OMOS_TEST_SEED", "0"))


class Project:
    """The files of an EditedProgram, kept up to date as a build system would."""

    def __init__(self, box, program, flags):
        self.box, self.program, self.flags = box, program, flags
        self.written = {}

    def named(self, kind):
        return [name for name, unit in self.program.units.items() if unit.kind == kind]

    def write(self, name, text):
        if self.written.get(name) == text:
            return False
        self.box.write(name, text)
        self.written[name] = text
        return True

    def update(self, extra=""):
        program = self.program
        has_new_header = self.write("shared.h", program.header())
        texts = {"main": program.main_text() + extra, **{n: program.text(n) for n in program.units}}
        changed = [name for name, text in texts.items() if self.write(f"{name}.cc", text)]
        changed = sorted({*changed, *self.named("source") * has_new_header})
        if changed:
            self.box.run(require("g++"), "-c", *self.flags, *(f"{name}.cc" for name in changed))
        if members := [f"{name}.o" for name in self.named("member") if name in changed]:
            self.box.run("ar", "rcs", "members.a", *members)
        flags = f"(list {' '.join(map(quoted, self.flags))})"
        sources = [f'(source "c++" {name}.cc {flags})' for name in self.named("source")]
        operands = [
            "main.o",
            *(f"{name}.o" for name in self.named("object")),
            *sources,
            "members.a",
        ]
        operands += ['(library "z")'] * program.has_zlib + ["/lib/libstdc++ /lib/libm /lib/libc"]
        self.write("app", f"(merge /lib/crt0.o {' '.join(operands)})")

    def by_gnu_ld(self):
        objects = [f"{name}.o" for name in ("main", *self.named("object"), *self.named("source"))]
        options = ["-fuse-ld=bfd", "-rdynamic", "-Wl,--gc-sections", "-o", "oracle"]
        options += ["-no-pie"] * ("-fno-pie" in self.flags) + ["-lz"] * self.program.has_zlib
        self.box.run("g++", *objects, "members.a", *options)
        return self.box.run("./oracle", *self.program.names).stdout


@pytest.mark.parametrize(
    "flags",
    [
        "-O2 -fPIC -g -ffunction-sections -fdata-sections",
        "-O1 -fPIC -fcf-protection=full",
        "-O0 -fno-pic -fno-pie -g",
    ],
)
def test_behaves_as_a_fresh_link_by_gnu_ld(box, flags):
    require("/usr/lib/x86_64-linux-gnu/libz.so")
    program = EditedProgram(f"{SEED} {flags}")
    project = Project(box, program, ["-w", *flags.split()])
    for number in range(EDITS + 1):
        edits = program.edit()
        if number % 20 == 10:
            project.update("int missing(); int calls_missing() { return missing(); }")
            assert "undefined symbol: missing()" in box.launch("app", status=126).stderr
        project.update()
        launched = box.launch("app", *program.names).stdout
        assert launched == project.by_gnu_ld(), f"after edit {number}: {edits}"
        await_builds(box)  # or ar would pull the archive from under an image's worker
    stats = box.ctl_json("stats")
    # Or the edits would test little but the linker.
    assert stats["patches"] > EDITS / 3 and stats["relinks"] > EDITS / 20
