"""What the linker, `export` and records write: never over an input, nor into another's folder."""

import os

import pytest
from harness import NOBODY, skip, tracer
from test_operators import PROGRAM


def spellings(box, name):
    (box.dir / "symbolic").symlink_to(name)
    os.link(box.dir / name, box.dir / "hard")
    return [name, box.dir / name, "symbolic", "hard"]


@pytest.fixture
def inputs(box):
    for name in ("a", "member", "unused", "named", "shared"):
        box.compile(f"int {name}(void) {{ return 0; }}", f"{name}.o", "-fPIC")
    box.run("ar", "rcs", "libm1.a", "member.o")
    box.run("ar", "rcsT", "thin.a", "unused.o")
    box.run("gcc", "-shared", "shared.o", "-o", "libs.so")
    box.write("outer.ld", "INPUT(inner.ld)")
    box.write("inner.ld", "INPUT(named.o)")
    return box


LINKED = ["a.o", "libm1.a", "thin.a", "unused.o", "libs.so", "outer.ld", "inner.ld", "named.o"]


@pytest.mark.parametrize("name", [*LINKED, "versions", "list", "kept", "words", "more-words"])
def test_ld_overwrites_no_input(inputs, name):
    box = inputs
    box.write("versions", "{ global: *; };")
    box.write("list", "{ a; };")
    box.write("kept", "a")
    box.write("words", "-shared a.o -L. -lm1 thin.a -ls outer.ld @more-words")
    box.write(
        "more-words", "--version-script versions --dynamic-list list --retain-symbols-file kept"
    )
    before = (box.dir / name).read_bytes()
    for spelling in spellings(box, name):
        for option in ("-o", "-Map", "--dependency-file"):
            assert "is an input" in box.run(box.ld, "@words", option, spelling, status=1).stderr
    assert (box.dir / name).read_bytes() == before
    assert not (box.dir / "a.out").exists()
    for _ in range(2):
        box.run(box.ld, "@words", "-Map", "map", "--dependency-file", "rule")


def test_ld_writes_no_file_twice(inputs):
    for option in ("-Map", "--dependency-file"):
        result = inputs.run(inputs.ld, "-r", "a.o", "-o", "out", option, "./out", status=1)
        assert "are one file" in result.stderr
    result = inputs.run(inputs.ld, "-r", "a.o", "--dependency-file", "/proc/self/fd/1")
    assert result.stdout.startswith("a.out: ")


def test_libraries_that_need_each_other_can_be_linked_again(inputs):
    common = [inputs.ld, "-shared", "-L.", "-rpath-link", "."]
    inputs.run(*common, "a.o", "-ls", "-o", "liba.so")
    inputs.run(*common, "shared.o", "-la", "-o", "libs.so")


@pytest.mark.parametrize("name", [*LINKED, "top.omos", "part.omos", "main.c", "main.h", "flags"])
def test_export_overwrites_no_input(inputs, name):
    box = inputs
    box.write("main.c", '#include "main.h"\nint main(void) { return 0; }')
    box.write("main.h", "int a(void);")
    box.write("flags", "-O1")
    box.write(
        "part.omos", '(merge (source "c" main.c "@flags") a.o libm1.a thin.a libs.so outer.ld)'
    )
    box.write("top.omos", PROGRAM.format("part"))
    before = (box.dir / name).read_bytes()
    for spelling in spellings(box, name):
        assert "is an input" in box.ctl("export", "top.omos", "-o", spelling, status=126).stderr
    assert (box.dir / name).read_bytes() == before


def test_a_record_replaces_only_a_record(box):
    box.compile("int main(void) {}", "main.o")
    monitored = PROGRAM.format('(specialize "monitor" (list "record" "{}") main.o)')
    assert "not a record" in box.run(box.blueprint(monitored.format("main.o")), status=126).stderr
    script = box.blueprint(monitored.format("notes"))
    for _ in range(2):
        assert box.run(script).stderr == ""
    box.write("notes", "precious")
    assert "not a record" in box.run(script).stderr
    assert (box.dir / "notes").read_text() == "precious"


def link_with_lto(box, *prefix, **env):
    box.compile("int f(void) { return 1; }", "lto.o", "-flto", "-fPIC")
    return box.run(*prefix, box.ld, "-shared", "lto.o", env=env)


def test_lto_works_in_tmpdir(box):
    (box.dir / "scratch").mkdir()
    traced = tracer("-e", "trace=mkdir")
    assert f'"{box.dir}/scratch/omos-' in link_with_lto(box, *traced, TMPDIR="scratch").stderr
    assert list((box.dir / "scratch").iterdir()) == []


@pytest.mark.parametrize("variable", ["OMOS_CACHE_DIR", "XDG_CACHE_HOME"])
def test_root_leaves_nothing_in_a_users_cache(box, variable):
    if os.geteuid() != 0:
        skip("only root can write to another user's folder")
    theirs = box.dir / "theirs"
    theirs.mkdir()
    os.chown(theirs, NOBODY, NOBODY)
    link_with_lto(box, **{"OMOS_CACHE_DIR": None, variable: theirs})
    assert list(theirs.iterdir()) == []
    assert len(list(box.home.rglob("*.lto"))) == (variable == "XDG_CACHE_HOME")
