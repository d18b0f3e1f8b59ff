"""Whole C and C++ programs, linked by OMOS and by GNU ld."""

import pytest
import real_links
from harness import require
from linking import MODES, c_object, dynamic_symbols, gnu_link, link, needed, readelf, same_as_gnu

SHARED_HEADER = r"""
#include <cstdio>
#include <stdexcept>
inline int &counter() { static int value; return value; }
template <class T> T twice(T x) { ++counter(); return x + x; }
struct Noisy { const char *name; ~Noisy() { std::puts(name); } };
"""


@pytest.mark.parametrize("program", [real_links.sqlite, real_links.lua, real_links.python])
def test_real_programs(box, program):
    real = program(box)
    assert same_as_gnu(box, *real.inputs, *real.flags, run=real.arguments) == real.expected
    assert needed(box, "ours") == needed(box, "theirs")


@pytest.mark.parametrize("mode", [*MODES, "-static -Wl,--gc-sections"])
def test_cxx_from_two_compilers(box, mode):
    thrower = 'void fail() { Noisy n{"unwound"}; twice(1); throw std::runtime_error("caught"); }'
    main = r"""
    #include <pthread.h>
    void fail();
    thread_local Noisy local{"thread ended"};
    Noisy global{"exit"};
    int main() {
      try { fail(); } catch (const std::exception &e) { std::puts(e.what()); }
      pthread_t t;
      pthread_create(&t, nullptr, [](void *) { return (void *)local.name; }, nullptr);
      pthread_join(t, nullptr);
      twice(2);
      std::printf("%d\n", counter());
    }"""
    objects = [
        box.compile(SHARED_HEADER + thrower, "a.o", "-fPIC", lang="c++", compiler="clang++-14"),
        box.compile(SHARED_HEADER + main, "b.o", "-ffunction-sections", lang="c++"),
    ]
    output = same_as_gnu(box, *mode.split(), *objects, driver="g++")
    assert output == "unwound\ncaught\nthread ended\n2\nexit\n"


@pytest.mark.parametrize("mode", MODES)
def test_constructors_ifuncs_and_section_bounds(box, mode):
    first = r"""
    __attribute__((constructor(300))) static void c300(void) { puts("300"); }
    __attribute__((constructor)) static void plain(void) { puts("plain"); }
    __attribute__((destructor(200))) static void d200(void) { puts("d200"); }
    static void old1(void) { puts("old1"); }
    static void old2(void) { puts("old2"); }
    __attribute__((section(".ctors"), used, aligned(8))) static void (*old[])(void) = {old1, old2};
    __attribute__((section("plugins"), used)) static int one = 1;
    static int seven(void) { return 7; }
    static void *choose(void) { return seven; }
    int chosen(void) __attribute__((ifunc("choose")));
    int (*pointer)(void) = chosen;
    int common[2];
    """
    second = r"""
    __attribute__((constructor(200))) static void c200(void) { puts("200"); }
    __attribute__((destructor(300))) static void d300(void) { puts("d300"); }
    static void early(void) { puts("early"); }
    __attribute__((section(".preinit_array"), used)) static void (*pre)(void) = early;
    __attribute__((section("plugins"), used)) static int two = 2;
    extern int __start_plugins[], __stop_plugins[], chosen(void), (*pointer)(void);
    extern char __ehdr_start[], etext[], end[];
    void absent(void) __attribute__((weak));
    int common[1000], after;
    int main(void) {
      int sum = 0;
      for (int *p = __start_plugins; p < __stop_plugins; p++) sum += *p;
      memset(common, 1, sizeof common);
      printf("%d %d %d %d %d %.3s %d\n", sum, chosen(), pointer(), !absent, after, __ehdr_start + 1,
             (char *)main < etext && (char *)(common + 1000) <= end);
    }"""
    objects = [c_object(box, "a", first, "-fcommon"), c_object(box, "b", second, "-fcommon")]
    output = same_as_gnu(box, mode, "-Wl,--gc-sections", *objects)
    assert output == "early\n200\n300\nplain\nold2\nold1\n3 7 7 1 0 ELF 1\nd300\nd200\n"


def test_strings_are_merged_and_unused_sections_removed(box):
    flags = ["-O2", "-ffunction-sections"]
    first = 'const char *a(void) { return "said once"; } void gone(void); void idle() { gone(); }'
    second = r"""
    const char *a(void), *volatile b = "said once";
    const int *wide = L"wide";
    int main(void) { printf("%d %s %ls\n", a() == b, b + 5, wide); }"""
    objects = [c_object(box, "a", first, *flags), c_object(box, "b", second, *flags)]
    assert same_as_gnu(box, *objects, "-Wl,--gc-sections") == "1 once wide\n"
    assert " idle" not in readelf(box, "ours", "-s")


def test_layout_and_reproducibility(box):
    real = real_links.sqlite(box)
    first = link(box, *real.inputs, *real.flags, "-Wl,-z,now", output="first")
    second = link(box, *real.inputs, *real.flags, "-Wl,-z,now", output="second")
    assert first.read_bytes() == second.read_bytes()
    rows = [line.split() for line in readelf(box, first, "-l").splitlines() if line]
    flags = {name: [] for name in ("LOAD", "GNU_STACK", "GNU_RELRO", "GNU_EH_FRAME")}
    for row in rows:
        flags.get(row[0], []).append("".join(row[6:-1]))
    assert list(flags.values()) == [["R", "RE", "RW"], ["RW"], ["R"], ["R"]]
    other = link(box, *real.inputs, *real.flags, output="other")
    assert readelf(box, first, "-n") != readelf(box, other, "-n")


def test_relro_is_enforced(box):
    main = "int x, *const p = &x; int main(void) { *(int *volatile *)&p = 0; }"
    main = c_object(box, "main", main)
    box.run(link(box, main), status=-11)
    box.run(link(box, main, "-Wl,-z,norelro"))


@pytest.mark.parametrize(
    "flags", ["-g3", "-gdwarf-4 -gz", "-g -Wa,--compress-debug-sections=zstd -Wl,--gc-sections"]
)
def test_gdb_reads_the_debug_information(box, flags):
    flags = [*flags.split(), "-ffunction-sections"]
    first = "__thread int t = 5; void idle(void) {}\nint inner(int x) { return x + t; }"
    second = "int inner(int); int main(void) { return inner(-5); }"
    objects = [c_object(box, "a", first, *flags), c_object(box, "b", second, *flags)]
    commands = ["list inner", "ptype inner", "info address t", "list main", "info macro EOF"]
    questions = [word for command in commands for word in ("-ex", command)]
    ours, theirs = (
        box.run(require("gdb"), "-nx", "-batch", *questions, linked(box, *objects, *flags))
        for linked in (link, gnu_link)
    )
    assert "int inner(int x)" in ours.stdout
    assert ours.stdout.replace("ours", "theirs") == theirs.stdout
    assert ours.stderr == theirs.stderr


def test_more_sections_than_the_header_can_count(box):
    count = 66000
    parts = [f'.section s{n},"a"\n.globl v{n}\nv{n}: .long {n}' for n in range(count)]
    parts.append('.section .note.GNU-stack,"",@progbits')
    many = box.compile("\n".join(parts), "many.o", lang="asm")
    main = c_object(box, "main", 'extern int v1, v65999; int main() { printf("%d", v1 + v65999); }')
    joined = link(box, "-r", many, output="joined.o")
    for source in (many, joined):
        assert box.run(link(box, main, source)).stdout == "66000"
    assert " R v65999\n" in box.run("nm", "ours").stdout


def test_relocatable_output_links_again(box):
    sources = {
        "a": 'int a() { try { throw twice(2); } catch (int x) { std::puts("a"); return x; } }',
        "b": "static int own = 3; int a(); int b() { return a() + twice(own); }",
        "main": 'int b(); int main() { int x = b() + twice(1); std::printf("%d %d", x, counter()); }',
    }
    a, b, main = (
        box.compile(SHARED_HEADER + text, f"{name}.o", "-g", lang="c++")
        for name, text in sources.items()
    )
    ours = link(box, "-r", a, b, output="ab.o")
    readelf(box, ours, "--all")
    for joined in (ours, gnu_link(box, "-r", a, b, output="gnu.o")):
        assert same_as_gnu(box, main, joined, driver="g++") == "a\n12 3"


@pytest.mark.parametrize(
    "compiler, flag",
    [
        ("gcc", "-flto"),
        ("gcc", "-flto -ffat-lto-objects"),
        ("clang-14", "-flto"),
        ("clang-14", "-flto=thin"),
    ],
)
def test_lto(box, compiler, flag):
    if compiler != "gcc":
        require("llvm-lto2-14")
    flags = ["-O2", "-g", "-fPIC", *flag.split()]
    main = 'int helper(int), native(void); int main() { printf("%d", helper(native())); }'
    helper = "int helper(int x) { return x * 2; } int called_back(void) { return 21; }"
    main, helper = (
        c_object(box, name, text, *flags, compiler=compiler)
        for name, text in (("main", main), ("helper", helper))
    )
    native = c_object(box, "native", "int called_back(); int native() { return called_back(); }")
    box.run("ar", "rcS", "libhelper.a", helper)
    inputs = [main, native, "libhelper.a"]
    first = link(box, *inputs).read_bytes()
    assert box.run("./ours").stdout == "42"
    if "fat" in flag:
        return
    if "thin" not in flag:
        assert " helper\n" not in readelf(box, "ours", "-s"), "inlined across files, then dropped"
    (cached,) = box.cache.glob("state/derived/*.lto")
    made = cached.stat().st_ino
    assert link(box, *inputs).read_bytes() == first
    assert cached.stat().st_ino == made
    cached.unlink()
    assert link(box, *inputs).read_bytes() == first
    library = link(box, "-shared", helper, output="libhelper.so")
    assert dynamic_symbols(box, library, "--defined-only") == ["T called_back", "T helper"]


@pytest.mark.parametrize("compiler", ["g++", "clang++-14"])
def test_lto_shares_comdat_groups_with_machine_code(box, compiler):
    require("llvm-lto2-14")
    main = 'int a(); int main() { int x = a() + twice(1); std::printf("%d %d", x, counter()); }'
    other = "int a() { try { throw twice(2); } catch (int x) { return x; } }"
    main = box.compile(SHARED_HEADER + main, "m.o", "-flto", "-fPIC", lang="c++", compiler=compiler)
    other = box.compile(SHARED_HEADER + other, "a.o", lang="c++")
    assert box.run(link(box, main, other, driver="g++")).stdout == "6 2"
