"""Archives, linker scripts, shared libraries and symbol versions, compared with GNU ld."""

import pytest
from linking import c_object, dynamic_symbols, gnu_link, link, needed, same_as_gnu


def member(box, name, body=""):
    """An object that announces itself at start-up and defines NAME()."""
    announce = f'__attribute__((constructor)) static void hello(void) {{ printf("{name} "); }}'
    return c_object(box, name, f"{announce}\nvoid {name}(void) {{ {body} }}", "-w", "-fPIC").name


def test_archives_that_need_each_other_are_pulled_in_gnu_order(box):
    first = [member(box, "a"), member(box, "b", "x();"), member(box, "c", "b();")]
    second = [member(box, "x", "a();"), member(box, "unused")]
    box.run("ar", "rc", "libfirst.a", *first)
    box.run("ar", "rc", "libsecond.a", *second)
    main = c_object(box, "main", "void c(void); int main(void) { c(); }")
    group = ["-Wl,--start-group", "libfirst.a", "libsecond.a", "-Wl,--end-group"]
    assert sorted(same_as_gnu(box, main, *group).split()) == ["a", "b", "c", "x"]
    assert len(box.run(link(box, "libsecond.a", "libfirst.a", main)).stdout.split()) == 4
    whole = ["-Wl,--whole-archive", "libfirst.a", "libsecond.a", "-Wl,--no-whole-archive"]
    assert same_as_gnu(box, main, *whole) == "a b c x unused "
    assert "unused" in same_as_gnu(box, main, "-Wl,-u,unused", *group)


def test_the_archive_after_a_reference_wins(box):
    for name in ("early", "late"):
        box.run("ar", "rc", f"{name}.a", c_object(box, name, f'void f() {{ puts("{name}"); }}'))
    main = c_object(box, "main", "void f(void); int main(void) { f(); }")
    assert same_as_gnu(box, "early.a", main, "late.a") == "late\n"


def test_weak_references_pull_nothing_and_common_ones_pull_values(box):
    members = [member(box, "idle"), c_object(box, "value", "int shared = 9;")]
    box.run("ar", "rc", "lib.a", *members)
    main = r"""void idle(void) __attribute__((weak)); int shared;
    int main(void) { printf("%d %d", !idle, shared); }"""
    assert same_as_gnu(box, c_object(box, "main", main, "-fcommon"), "lib.a") == "1 9"


def test_thin_archive_from_another_folder_behind_nested_scripts(box):
    box.write("deep/er/.keep", "")
    box.run("ar", "rcT", "deep/er/libthin.a", member(box, "a_member_with_a_long_name"))
    gnu_link(box, "-shared", member(box, "idle"), output="deep/libidle.so")
    box.write("deep/libinner.so", "INPUT(-lthin)")
    box.write("deep/libouter.so", "/* c */ GROUP ( libinner.so AS_NEEDED(AS_NEEDED(-lidle)) )")
    main = c_object(box, "main", "int main(void) { a_member_with_a_long_name(); }", "-w")
    flags = ["-Wl,--no-as-needed", "-Ldeep", "-Ldeep/er", "-louter"]
    assert same_as_gnu(box, main, *flags) == "a_member_with_a_long_name "
    assert needed(box, "ours") == needed(box, "theirs") == ["libc.so.6"]


def test_as_needed_and_callbacks_from_indirect_libraries(box):
    gnu_link(box, "-shared", member(box, "inner", "callback();"), output="libinner.so")
    outer = member(box, "outer", "inner();")
    link(box, "-shared", outer, "-L.", "-linner", "-Wl,-rpath,$ORIGIN", output="libouter.so")
    link(box, "-shared", member(box, "idle"), "-Wl,-soname,libidle.so", output="libidle.so")
    main = c_object(box, "main", 'void callback() { puts("back"); } int main() { outer(); }', "-w")
    for option, output in (("as-needed", ""), ("no-as-needed", "idle ")):
        printed = same_as_gnu(box, main, f"-Wl,--{option}", "-L.", "-louter", "-lidle")
        assert ("idle " in printed) == bool(output)
        assert printed.endswith("outer back\n")
        assert needed(box, "ours") == needed(box, "theirs")


@pytest.mark.parametrize("flags", [["-fno-pie", "-no-pie"], ["-fpie", "-pie"]])
def test_a_weak_reference_passes_a_dropped_library_by(box, flags):
    for name, source in (
        ("dropped", "int w(void) { return 1; } int v = 1;"),
        ("kept", "int w(void) { return 2; } int v = 3; int s(void) { return 0; }"),
    ):
        gnu_link(box, "-shared", c_object(box, name, source, "-fPIC"), output=f"lib{name}.so")
    main = """__attribute__((weak)) extern int w(void), v; int s(void);
    int main(void) { printf("%d %d", w ? w() : 9, &v ? v : 9); return s(); }"""
    main = c_object(box, "main", main, flags[0])
    assert (
        same_as_gnu(box, main, flags[1], "-Wl,--as-needed", "-L.", "-ldropped", "-lkept") == "2 3"
    )
    assert needed(box, "ours") == needed(box, "theirs") == ["libkept.so", "libc.so.6"]


def test_symbol_versions(box):
    source = r"""
    __attribute__((symver("f@V1"))) int old_f(void) { return 1; }
    __attribute__((symver("f@@V2"))) int new_f(void) { return 2; }
    int get_a(void) { return 3; }
    int secret(void) { return 4; }
    int _ZN2ns4workEi(int x) { return x; }"""
    script = """V1 { global: f; get_*; local: *; };  # a comment
    V2 { global: f; extern "C++" { ns::*; }; } V1;"""
    box.write("map", script)
    arguments = ["-shared", c_object(box, "lib", source, "-fPIC"), "-Wl,--version-script=map"]
    ours = dynamic_symbols(box, link(box, *arguments, output="libv.so"), "--defined-only")
    assert ours == dynamic_symbols(box, gnu_link(box, *arguments), "--defined-only")
    assert ours == ["T _ZN2ns4workEi@@V2", "T f@@V2", "T f@V1", "T get_a@@V1"]
    main = r"""int f(void), first(void), get_a(void);
    __asm__(".symver first, f@V1");
    int main(void) { printf("%d %d %d", first(), f(), get_a()); }"""
    assert same_as_gnu(box, c_object(box, "main", main), "-L.", "-lv") == "1 2 3"
    assert dynamic_symbols(box, "ours", "-u") == dynamic_symbols(box, "theirs", "-u")


@pytest.mark.parametrize(
    "option, expected",
    [
        ("--hash-style=sysv", "2 2 1"),
        ("-Bsymbolic", "1 1 1"),
        ("-Bsymbolic-functions", "1 2 1"),
        ("--dynamic-list=list", "2 1 1"),
    ],
)
def test_what_a_library_binds_itself(box, option, expected):
    library = r"""
    int f(void) { return 1; }
    int v = 1;
    __attribute__((visibility("protected"))) int p(void) { return 1; }
    void show(void) { printf("%d %d %d", f(), v, p()); }"""
    box.write("list", "{ f; };")
    library = c_object(box, "lib", library, "-fPIC")
    main = "int f() { return 2; } int p() { return 2; } int v = 2; int main() { show(); }"
    main = c_object(box, "main", main, "-w")
    for linked in (link, gnu_link):
        linked(box, "-shared", library, f"-Wl,{option}", output="libb.so")
        assert same_as_gnu(box, main, "-L.", "-lb") == expected


def test_exports_can_be_limited_and_widened(box):
    box.run("ar", "rc", "libpart.a", member(box, "part"))
    arguments = [member(box, "api", "part();"), "libpart.a", "-Wl,--exclude-libs,ALL"]
    assert dynamic_symbols(box, link(box, "-shared", *arguments), "--defined-only") == ["T api"]
    main = r"""#include <dlfcn.h>
    void shown(void) {} void unseen(void) {}
    int main(void) { printf("%d %d", !!dlsym(0, "shown"), !!dlsym(0, "unseen")); }"""
    main = c_object(box, "main", main)
    assert same_as_gnu(box, main, "-Wl,--export-dynamic-symbol=sho*") == "1 0"
    assert same_as_gnu(box, main, "-rdynamic") == "1 1"


@pytest.mark.parametrize("excluded, exports", [("ALL", ["T api"]), ("libb.a", ["T a", "T api"])])
def test_excluded_archives_of_lto_objects(box, excluded, exports):
    for name in "ab":
        part = c_object(box, name, f'void {name}(void) {{ puts("{name}"); }}', "-fPIC", "-flto")
        box.run("gcc-ar", "rc", f"lib{name}.a", part)
    api = c_object(box, "api", "void api(void) { a(); b(); }", "-w", "-fPIC", "-flto")
    arguments = ["-shared", "-flto", api, "liba.a", "libb.a", f"-Wl,--exclude-libs,{excluded}"]
    for linked in (gnu_link, link):
        assert dynamic_symbols(box, linked(box, *arguments), "--defined-only") == exports


def test_wrap_and_defsym(box):
    source = r"""
    int __real_atoi(const char *), other(void);
    int __wrap_atoi(const char *text) { return __real_atoi(text) + 1; }
    int five(void) { return 5; }
    int main(void) { printf("%d %d", atoi("1"), other()); }"""
    main = c_object(box, "main", source)
    assert same_as_gnu(box, main, "-Wl,--wrap=atoi,--defsym=other=five") == "2 5"
