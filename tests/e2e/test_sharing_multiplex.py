"""multiplex, of stock programs and of programs that are linked from objects."""

import subprocess

import pytest
from harness import quoted, require
from test_sharing import LIBRARY, backing_of, client, start

MEMBER = r"""
#include <cerrno>
#include <cstdio>
extern "C" int common(int);
int value = VALUE;
inline int& shared_inline() { static int number = VALUE; return number; }
struct Noisy { Noisy() { puts("start NAME"); } ~Noisy() { puts("end NAME"); } } noisy;
int main(int argc, char** argv) {
  try { throw argc; } catch (int count) {
    printf("%s %s %d %d\n", program_invocation_short_name, argv[count - 1], common(value), shared_inline());
  }
  return value;
}
"""


def link_to(box, name, script):
    (box.dir / name).symlink_to(script)
    return box.dir / name


def test_stock_programs_are_picked_by_name_or_by_argument(shared_box):
    box = shared_box
    script = box.blueprint(
        f"(multiplex {quoted(require('echo'))} (list count {quoted(require('seq'))}))", "tools"
    )
    assert box.run(script, "echo", "count", "2").stdout == "count 2\n"
    assert box.run(script, "count", "2").stdout == "1\n2\n"
    assert box.run(link_to(box, "count", script), "2", "3").stdout == "2\n3\n"
    assert (
        box.run(link_to(box, "echo", script), "count", env={"OMOS_STRICT": None}).stdout
        == "count\n"
    )
    for arguments in ([], ["seq"], [""]):
        assert "echo count" in box.run(script, *arguments, status=127).stderr
    box.ctl("check", script)


def test_stock_programs_share_one_copy_of_a_small_library(box):
    library = box.compile(LIBRARY, "libx.so")
    programs = [client(box, f"bin/{name}", library) for name in ("one", "two")]
    script = box.blueprint(f"(multiplex {' '.join(map(quoted, programs))})")
    running = [start(box, link_to(box, program.name, script)) for program in programs]
    assert len({backing_of(process.pid, base + 0x1000) for process, base in running}) == 1


def test_stock_programs_share_libraries_that_each_alone_would_split(box):
    libraries = [box.compile(f"int f{n}(void) {{ return 1; }}", f"lib{n}.so", "-s") for n in "12"]
    source = """#include <stdio.h>
        int f1(void), f2(void);
        int main() { printf("%p\\n", f1), fflush(stdout), getchar(); return f1() - f2(); }"""
    programs = [box.compile(source, f"bin/{name}", *libraries) for name in ("one", "two")]
    assert any("data" in module for module in box.ctl_json("show", programs[0])["modules"])
    script = box.blueprint(f"(multiplex {quoted(programs[0])} {quoted(programs[1])})")
    running = [box.start(script, name, stdin=subprocess.PIPE) for name in ("one", "two")]
    assert len({backing_of(each.pid, int(each.stdout.readline(), 16)) for each in running}) == 1
    assert "image of its own" in box.ctl("show", script, status=125).stderr


@pytest.mark.parametrize("archive", ["plain", "with a constructor", "that refers back"])
def test_linked_programs_keep_their_own_symbols_and_constructors(shared_box, archive):
    box = shared_box
    common = {
        "plain": "int common(int x) { return 10 * x; }",
        "with a constructor": "static int n; __attribute__((constructor)) static void f() { n = 10; } int common(int x) { return n * x; }",
        "that refers back": "extern int value; int common(int x) { return 10 * value; }",
    }[archive]
    box.run("ar", "rc", "libcommon.a", box.compile(common, "common.o"))
    for value, name in enumerate(("one", "two"), 1):
        text = MEMBER.replace("NAME", name).replace("VALUE", str(value))
        box.compile(text, f"{name}.o", lang="c++")
        box.write(
            f"{name}.omos", f"(merge /lib/crt0.o {name}.o libcommon.a /lib/libstdc++ /lib/libc)"
        )
    script = box.blueprint("(multiplex one.omos two.omos)", "both")
    assert box.run(script, "one", "x", status=1).stdout == "start one\none x 10 1\nend one\n"
    assert (
        box.run(link_to(box, "two", script), "one", status=2).stdout
        == "start two\ntwo one 20 2\nend two\n"
    )
    assert "one two" in box.run(script, status=127).stderr

    exported = box.ctl("export", script, "-o", "exported", status=0 if archive == "plain" else 126)
    if archive == "plain":
        assert "two x 20 2" in box.run(box.dir / "exported", "two", "x", status=2).stdout
    else:
        assert ("constructors" if "constructor" in archive else "value") in exported.stderr


@pytest.mark.parametrize(
    ("operands", "words"),
    [
        ("/usr/bin/true /usr/bin/true", "two programs are named true"),
        ('(list "a b" /usr/bin/true)', "cannot be a program's name"),
        ("(merge /usr/bin/true)", "(list NAME M)"),
        ("/lib/libc", "not a program"),
    ],
)
def test_mistakes_are_explained(box, operands, words):
    assert words in box.ctl("check", box.blueprint(f"(multiplex {operands})"), status=126).stderr
