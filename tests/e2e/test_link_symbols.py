"""Versions, common and unique symbols, copies, and what libraries leave undefined, against GNU ld."""

import re

import pytest
from harness import tracer
from linking import (
    addresses,
    asm_object,
    both,
    both_refuse,
    c_object,
    gnu_link,
    link,
    needed,
    readelf,
    same_as_gnu,
    shared_object,
)


def exports(box, file):
    """The dynamic symbols, without their addresses and sections."""
    rows = re.findall(
        r"^ +\d+: \w+ +(\d+) (\w+) +(\w+) +(\w+) +(\w+) (\S+)",
        readelf(box, file, "--dyn-syms"),
        re.MULTILINE,
    )
    return sorted(
        (name, size, kind, binding, visibility, home in ("UND", "ABS") and home)
        for size, kind, binding, visibility, home, name in rows
    )


def same_exports(box, *arguments, **options):
    ours, theirs = (exports(box, file) for file in both(box, *arguments, **options))
    assert ours == theirs
    return [name for name, *_ in ours]


VERSIONED = """int tool_new(void) { return 2; } int tool_old(void) { return 1; }
int tool_box(void) { return 3; } int other(void) { return 4; } int inner(void) { return 5; }
asm(".symver tool_new,tool@@B; .symver tool_old,tool@A; .symver tool_old,other@A; .symver inner,outer@@");"""


@pytest.mark.parametrize(
    "script",
    [
        "A { global: tool; local: *; }; B { global: tool; } A;",
        "A { local: tool; }; B { global: other; };",
        "A { global: other; }; B { local: too*; };",
        "A { local: *; }; B { global: other; };",
        "A { global: too*; local: tool; }; B { global: other; };",
        "A { global: *; local: too*; }; B { };",
        "A { global: *; *_b*; local: *box*; }; B { };",
        "A { global: tool_*; }; B { global: tool_b*; local: *; };",
        "A { global: tool_box; }; B { global: tool_box; t*; };",
    ],
)
def test_precedence_in_version_scripts(box, script):
    box.write("map", script)
    names = same_exports(
        box, "-shared", c_object(box, "lib", VERSIONED, "-fPIC"), "-Wl,--version-script=map"
    )
    assert {"A", "B", "outer"} <= set(names)


@pytest.mark.parametrize(
    ("script", "versions", "message"),
    [
        ("A { }; A { };", "", "version A is defined twice"),
        ("A { f; }; { g; };", "", "must be the only one"),
        ("A { f; } B;", "", "earlier version"),
        ("A { global: f; }; B { local: f; };", "", "global in one version and local in another"),
        ("A { }; B { };", ".symver f,h@@A; .symver g,h@@B", "duplicate symbol: h"),
        ("A { };", ".symver f,h@@A; .symver g,h@A", "duplicate symbol: h"),
    ],
)
def test_duplicate_versions(box, script, versions, message):
    box.write("map", script)
    library = asm_object(box, "lib", f".globl f, g; f: ret; g: ret; {versions}")
    assert message in both_refuse(box, "-shared", library, "-Wl,--version-script=map")


@pytest.mark.parametrize("option", ["-Bsymbolic", "--dynamic-list=list"])
def test_a_unique_variable_stays_one(box, option):
    box.write("list", "{ nothing; };")
    for name in "ab":
        source = f"inline int &counter() {{ static int n; return n; }} int {name}() {{ return ++counter(); }}"
        part = box.compile(source, f"{name}.o", "-fPIC", lang="c++")
        link(box, "-shared", part, f"-Wl,{option}", output=f"lib{name}.so", driver="g++")
    main = box.compile("int a(), b(); int main() { a(); return b() - 2; }", "main.o", lang="c++")
    same_as_gnu(box, main, "liba.so", "libb.so", driver="g++")


def test_the_visibility_of_a_dropped_copy_counts(box):
    source = "inline int &counter() { static int n; return n; } int NAME() { return ++counter(); }"
    parts = [
        box.compile(
            source,
            f"{name}.o",
            "-O2",
            "-fPIC",
            f"-DNAME={name}",
            f"-fvisibility={visibility}",
            lang="c++",
        )
        for name, visibility in (("a", "default"), ("b", "hidden"))
    ]
    assert "_ZZ7countervE1n" not in same_exports(box, "-shared", *parts, driver="g++")


def test_protected_symbols_of_a_library(box):
    source = '__attribute__((visibility("protected"))) int v = 1; __attribute__((visibility("protected"))) void f(void) {}'
    library = shared_object(box, "p", source)
    for use, cause in (("(long)f", "protected function"), ("v", "may not be copied")):
        main = c_object(
            box, "m", f"extern int v; void f(void); int main(void) {{ return {use}; }}", "-fno-pic"
        )
        assert cause in both_refuse(box, "-no-pie", main, library)
    caller = asm_object(
        box,
        "caller",
        ".globl main; main: push %rax; .byte 0xe8; .long f - . - 4; pop %rax; xor %eax, %eax; ret",
    )
    same_as_gnu(box, "-no-pie", caller, library)


@pytest.mark.parametrize("library_first", [False, True])
def test_common_symbols_meet_a_library(box, library_first):
    source = "int limit = 42, block[1000]; __attribute__((weak)) int weak = 7; void code(void) {}"
    library = shared_object(box, "data", source, "-fcommon")
    main = c_object(
        box,
        "m",
        'int limit, block[1], weak, code; int main(void) { printf("%d %d", limit + *block, weak + code); }',
        "-fcommon",
    )
    inputs = ["-Wl,--no-as-needed", *([library, main] if library_first else [main, library])]
    assert same_as_gnu(box, *inputs) == ("42 7" if library_first else "42 0")
    assert ("block", "4000") in [row[:2] for row in exports(box, "ours")]


def test_a_copy_is_as_large_as_its_largest_alias(box):
    part = asm_object(
        box,
        "part",
        """.data; .globl head, whole; .type head, @object; .type whole, @object
      .size head, 4; .size whole, 12; head: whole: .long 1, 2, 3""",
    )
    gnu_link(
        box,
        "-shared",
        part,
        c_object(
            box, "last", "extern int whole[]; int last(void) { return whole[2] + *whole; }", "-fPIC"
        ),
        output="libw.so",
    )
    main = c_object(
        box,
        "m",
        'extern int head; int last(void); int main(void) { head = 10; printf("%d", last()); }',
    )
    assert box.run(link(box, main, "./libw.so")).stdout == "13"


@pytest.mark.parametrize(
    "flags", [["-pie"], ["-no-pie", "-fno-pie"], ["-rdynamic"], ["-shared", "-fPIC"]]
)
def test_what_is_listed_for_ld_so(box, flags):
    source = """#include <sstream>
    extern char **environ; extern int only_in_data __attribute__((weak)); int *pointer = &only_in_data;
    __attribute__((tls_model("global-dynamic"))) thread_local int local;
    int main() { std::stringstream text; text << *environ << local; return pointer != 0; }"""
    main = box.compile(source, "m.o", "-O2", *flags, lang="c++")
    assert any(name.startswith("environ") for name in same_exports(box, *flags, main, driver="g++"))


@pytest.fixture
def chain(box):
    """libhigh.so needs liblow.so, which lies in a folder of its own, and uses `absent`."""
    (box.dir / "deep").mkdir()
    box.compile("int absent(void); int low(void) { return absent(); }", "deep/liblow.so")
    return shared_object(
        box, "high", "int low(void); int high(void) { return low(); }", "-Ldeep", "-llow"
    )


def test_what_an_indirect_library_leaves_undefined(box, chain):
    main = c_object(box, "m", "int high(void); int main(void) { return high(); }")
    message = both_refuse(box, main, chain, "-Wl,-rpath-link,deep")
    assert "undefined symbol: absent\n  referenced by deep/liblow.so" in message
    assert "cannot find liblow.so" in both_refuse(box, main, chain)
    dropped = shared_object(box, "absent", "int absent(void) { return 0; }")
    assert "--no-as-needed" in both_refuse(
        box, main, chain, "-Wl,-rpath-link,deep,--as-needed", dropped
    )
    both(box, main, chain, "-Wl,--allow-shlib-undefined")
    for flag in ("-O0", "-flto"):
        supplier = c_object(box, "absent", "int absent(void) { return 0; }", flag)
        env = {"LD_LIBRARY_PATH": f"{box.dir}:{box.dir}/deep"}
        box.run("gcc", f"-B{box.ld.parent}", flag, main, supplier, chain, "-o", "found", env=env)
        box.run("./found", env=env)


@pytest.mark.parametrize(
    "way", [["-rpath-link", "$ORIGIN/deep"], ["-rpath", "${ORIGIN}/deep"], ["--sysroot=root"]]
)
def test_where_an_indirect_library_is_sought(box, chain, way):
    box.write("root/etc/ld.so.conf", "include ld.so.conf.d/*.conf\n")
    box.write("root/etc/ld.so.conf.d/deep.conf", "# a comment\n/opt/deep\n")
    box.write("root/opt/deep/liblow.so", (box.dir / "deep/liblow.so").read_bytes())
    main = asm_object(box, "m", ".globl _start, absent; _start: call high; absent: ret")
    box.run(box.ld, main, chain, *way, "--allow-shlib-undefined")
    assert "absent" in [name for name, *_ in exports(box, "a.out")]


def test_ld_so_conf_is_read_once_for_all_indirect_libraries(box):
    box.write("root/etc/ld.so.conf", "/opt\n")
    (box.dir / "root/opt").mkdir()
    for name in "ab":
        box.compile(f"void {name}(void) {{}}", f"root/opt/lib{name}.so")
    source = "void a(void), b(void); void top(void) { a(), b(); }"
    top = shared_object(box, "top", source, "-Lroot/opt", "-la", "-lb")
    main = asm_object(box, "m", ".globl _start; _start: call top")
    calls = box.run(*tracer("-e", "trace=openat"), box.ld, main, top, "--sysroot=root").stderr
    assert [calls.count(name) > 0 for name in ("opt/liba.so", "opt/libb.so")] == [True, True]
    assert calls.count("root/etc/ld.so.conf") == 1


def test_a_common_symbol_that_shrinks(box):
    inputs = [
        c_object(box, "m", "int v[100]; int main(void) { return *v; }", "-fcommon"),
        shared_object(box, "v", "int v = 5;"),
    ]
    assert "size of v changes from 400" in both_refuse(
        box, "-Wl,--no-as-needed,--fatal-warnings", *inputs
    )


def test_copying_needed_entries(box, chain):
    source = "int high(void), low(void); int absent(void) { return 0; } int main(void) { return high() + low(); }"
    inputs = [c_object(box, "m", source), "-Wl,-rpath-link,deep"]
    assert "undefined symbol: low" in both_refuse(box, *inputs, chain)
    ours, theirs = both(box, *inputs, "-Wl,--copy-dt-needed-entries", chain)
    assert (
        sorted(needed(box, ours))
        == sorted(needed(box, theirs))
        == ["libc.so.6", "libhigh.so", "liblow.so"]
    )


def test_an_ignored_symbol_does_not_stop_the_program(box):
    source = "int absent(void); extern int gone; int main(int n, char **v) { return n > 5 ? absent() + gone : 0; }"
    same_as_gnu(
        box,
        "-no-pie",
        c_object(box, "m", source, "-fno-pie"),
        "-Wl,--unresolved-symbols=ignore-all,-z,now",
    )


def test_a_librarys_auditors_are_inherited(box):
    library = shared_object(box, "one", "int one(void) { return 0; }", "-Wl,--audit,watcher.so")
    main = c_object(box, "m", "int one(void); int main(void) { return one(); }")
    for file in both(box, main, library, "-Wl,-P,other.so"):
        assert "Dependency audit library: [other.so:watcher.so]" in readelf(box, file, "-d")


@pytest.mark.parametrize("option", ["--just-symbols=rom", "-Rrom"])
def test_just_symbols(box, option):
    rom = gnu_link(
        box,
        "-nostdlib",
        "-static",
        asm_object(box, "rom", ".globl _start, routine; _start: nop; routine: ret"),
        output="rom",
    )
    user = asm_object(box, "user", ".globl entry; entry: .quad routine")
    for file in both(box, "-nostdlib", "-static", user, f"-Wl,{option},-e,entry,-Ttext=0x900000"):
        assert addresses(box, file)["routine"] == addresses(box, rom)["routine"]


def test_cross_references(box):
    one = c_object(box, "one", "void f(void); int v; void _start(void) { f(); }")
    two = c_object(box, "two", "extern int v; void f(void) { ++v; }")
    ours, theirs = (box.run(linker, "--cref", one, two).stdout for linker in (box.ld, "ld.bfd"))
    assert ours.startswith("\nCross Reference Table\n")
    assert ours[ours.index("\n_start") :] == theirs[theirs.index("\n_start") :]
    box.run(box.ld, "--cref", "-Map=map", one, two)
    assert (box.dir / "map").read_text().endswith(ours)
