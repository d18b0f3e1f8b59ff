"""A blueprint as a project's whole build: globs, lists of sources, pkg-config and diagnostics."""

import os
import pty

import pytest
from harness import quoted, require

MAIN = "int value(void);\nint main(void) { return value(); }\n"
ANNOUNCE = (
    '#include <stdio.h>\n__attribute__((constructor)) static void f(void) {{ puts("{}"); }}\n'
)
SOURCES = '(source "c" (glob "src/*.c") {})'
UNUSED = "int value(void) { int unused; return 1; }\n"


@pytest.fixture
def box(shared_box):
    return shared_box


def program(box, modules, name="program.omos"):
    return box.blueprint(f"(merge /lib/crt0.o {modules} /lib/libc)", name)


def project(box, value="int value(void) { return 1; }\n", flags=""):
    box.write("src/main.c", MAIN)
    box.write("src/value.c", value)
    return program(box, SOURCES.format(flags))


class CompilerLog:
    """A back end that writes down which sources it is run on."""

    def __init__(self, box):
        real = box.run("gcc", "-print-prog-name=cc1").stdout.strip()
        self.file = box.root / "compiled"
        script = f'#!/bin/sh\necho "$@" >>{self.file}\nexec {real} "$@"\n'
        back_end = box.write("gcc/cc1", script, 0o755)
        self.flag = f'"-B{back_end.parent}/"'
        # What a program that changed just now has made is not remembered.
        box.run("sleep", "0.6")

    def take(self):
        words = self.file.read_text().split() if self.file.exists() else []
        self.file.unlink(missing_ok=True)
        return sorted(os.path.basename(word) for word in words if "/src/" in word)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("src/*.c", "B a b é"),
        ("./src/?.c", "B a b é"),
        ("s*/[!a].c", "B b é"),
        ("src/.*.c", ".dot"),
        ("src/**/*.c", "B a b sub/c sub/deep/d é"),
        ("**/deep/**", "sub/deep/d"),
        ("**/**/sub/**/c.c", "sub/c"),
        ("src/a.c", "a"),
    ],
)
def test_what_a_glob_matches_and_in_which_order(box, pattern, expected):
    folder = "odd [a-z]* name"
    for name in ("b", "é", "a", "B", ".dot", "sub/c", "sub/deep/d", ".git/e"):
        box.write(f"{folder}/src/{name}.c", ANNOUNCE.format(name))
    (box.dir / folder / "src/folder.c").mkdir()
    (box.dir / folder / "src/loop").symlink_to(".")
    modules = f'(source "c" "int main() {{}}") (source "c" (glob "{pattern}"))'
    assert box.run(program(box, modules, f"{folder}/run")).stdout.split() == expected.split()


def test_a_file_that_appears_or_goes_is_a_change(box):
    box.write("src/main.c", "int main(void) {}")
    box.write("src/later", "")
    script = program(box, '(in-folder "src" (source "c" (glob "**/*.c")))')
    assert box.run(script).stdout == ""
    (box.dir / "src/later").unlink()
    first = box.write("src/later/first.c", ANNOUNCE.format("first"))
    assert box.run(script).stdout == "first\n"
    box.write("src/later/second.c", ANNOUNCE.format("second"))
    assert box.run(script).stdout == "first\nsecond\n"
    first.unlink()
    assert box.run(script).stdout == "second\n"


def test_a_glob_without_a_match_is_an_error_until_there_is_one(box):
    script = program(box, SOURCES.format(""))
    assert 'no file matches "src/*.c"' in box.run(script, status=127).stderr
    box.write("src/main.c", "int main(void) { return 4; }")
    box.run(script, status=4)


def test_a_glob_of_modules_and_of_plugins(box):
    box.compile(MAIN, "objects/main.o")
    box.compile("int value(void) { return 6; }", "objects/value.o")
    box.run(program(box, '(glob "objects/*.o")'), status=6)
    box.compile("int plugin;", "plugins/one.so")
    host = box.compile('#include <dlfcn.h>\nint main() { return !dlopen("plugins/one.so", 2); }')
    script = box.blueprint(f'(plugins (glob "plugins/*.so") {quoted(host)})')
    box.run(script)
    box.write("plugins/two.so", "text")
    assert "two.so is not a shared library" in box.ctl("check", script, status=126).stderr


def test_a_glob_over_thousands_of_files(box):
    content = box.compile("", "empty.o").read_bytes()
    for number in range(5000):
        box.write(f"objects/{number}.o", content)
    script = program(box, '(source "c" "int main() { return 3; }") (glob "objects/*.o")')
    assert box.ctl("graph", script).stdout.count("/objects/") == 5000
    box.run(script, status=3)


def test_the_items_of_a_list_are_files_whatever_their_names(box):
    for name in ("-x.c", "@x.c", "a b.c", "x.c"):
        box.write(name, ANNOUNCE.format(name))
    box.write("tools/build.omos", '(source "c" (list main.c $1) (list (list "-g") "--coverage"))')
    box.write("tools/main.c", "int main(void) {}")
    script = program(box, '(tools/build (list -x.c "@x.c" (list "a b.c")))')
    assert box.run(script).stdout == "-x.c\n@x.c\na b.c\n"
    assert (box.dir / "@x.gcda").exists()


@pytest.mark.parametrize(
    ("files", "status", "message"),
    [
        ("(list absent.c)", 127, "absent.c: no such file"),
        ("(list src)", 126, "src is not a file"),
        ('(list (library "m"))', 126, "a source file's name is expected"),
        ('(list src/value.c (glob "src/*.c"))', 126, "src/value.c"),
    ],
)
def test_bad_lists(box, files, status, message):
    project(box)
    assert message in box.run(program(box, f'(source "c" {files})'), status=status).stderr


def test_only_what_changed_is_compiled(box):
    log = CompilerLog(box)
    box.write("src/value.h", "#define VALUE 1")
    script = project(box, '#include "value.h"\nint value(void) { return VALUE; }', log.flag)
    box.run(script, status=1)
    assert log.take() == ["main.c", "value.c"]
    box.write("src/value.h", "#define VALUE 2")
    box.run(script, status=2)
    assert log.take() == ["value.c"]
    box.write("src/value.h", "#define VALUE 1")
    box.run(script, status=1)
    assert log.take() == []


def test_a_failure_compiles_once_keeps_the_rest_and_starts_no_more(box):
    log = CompilerLog(box)
    later = [f"z{number:03}.c" for number in range(os.cpu_count() + 6)]
    for name in later:
        box.write(f"src/{name}", "#include <stdio.h>\n#include <stdlib.h>\n")
    script = project(box, "int value(void) { return nonsense; }", log.flag)
    error = box.run(script, status=126).stderr
    native = box.run("cc", "-c", box.dir / "src/value.c", status=1, env={"LC_ALL": "C"}).stderr
    assert error.endswith("\n" + native)
    first = log.take()
    assert first.count("value.c") == 1
    assert later[-1] not in first
    box.write("src/value.c", "int value(void) { return 2; }")
    box.run(script, status=2)
    assert sorted(first + log.take()) == ["main.c", "value.c", "value.c", *later]


@pytest.mark.parametrize("broken", ["nonsense", '#include "absent.h"', "#include <absent.h>"])
def test_a_failure_ends_when_a_header_is_mended(box, broken):
    box.write("include/value.h", broken + "\n")
    script = project(box, "#include <value.h>\nint value(void) { return 1; }", "-Iinclude")
    box.run(script, status=126)
    box.write("include/absent.h" if "absent" in broken else "include/value.h", "\n")
    box.run(script, status=1)


def test_long_errors_are_cut(box):
    script = project(box, "".join(f"int v{n} = missing{n};\n" for n in range(500)))
    error = box.run(script, status=126).stderr
    assert "missing50'" in error
    assert "output is cut" in error
    assert 14_000 < len(error) < 16_000


def test_check_shows_the_compilers_own_warnings(box):
    script = project(box, UNUSED, '"-Wall -Iabsent -I/usr/include"')
    value = box.dir / "src/value.c"
    native = box.run("cc", "-c", "-Wall", value, env={"LC_ALL": "C"}).stderr
    assert "unused" in native
    assert box.ctl("check", script).stderr == native
    assert box.ctl_json("check", script)["warnings"] == [native]


def test_warnings_name_inline_text_and_survive_a_failed_link(box):
    script = program(box, '(source "c" "int main(void) { return undeclared(); }")')
    errors = box.ctl("check", script, status=126).stderr
    assert f"<text at {script}:2:20>:1:25: warning: implicit declaration" in errors
    assert ".source" not in errors


def test_generated_code_gives_no_warnings(box):
    template = '".warning \\"generated\\"\\n.globl stub_\\\\0\\nstub_\\\\0: ret\\n"'
    script = box.blueprint(f'(stubs "^value$" {template} (source "c" {quoted(UNUSED)}))')
    assert "stub_value" in box.ctl("nm", script).stdout
    assert box.ctl("check", script).stderr == ""


def test_progress_is_shown_only_on_a_terminal(box):
    real = box.run("gcc", "-print-prog-name=cc1").stdout.strip()
    box.write("gcc/cc1", f'#!/bin/sh\nsleep 1\nexec {real} "$@"\n', 0o755)
    script = project(box, flags=f'"-B{box.dir}/gcc/"')
    assert box.ctl("check", script).stderr == ""
    terminal, device = pty.openpty()
    with open(terminal, "rb", buffering=0) as screen, open(device, "wb") as errors:
        box.ctl("check", script, stderr=errors)
        errors.write(b"end\n")
        errors.flush()
        shown = screen.readline()
    assert b"\romosctl: compiling, 0 of 2 files done" in shown
    assert shown.endswith(b"\r\x1b[Kend\r\n")


def package(box, name, **fields):
    lines = "".join(f"{key.replace('_', '.')}: {value}\n" for key, value in fields.items())
    box.write(f"my deps/{name}.pc", f"Name: {name}\nDescription: a test\nVersion: 1\n{lines}")


def test_a_package_of_the_system(box):
    require("/usr/include/zlib.h")
    box.write("src/main.c", '#include <zlib.h>\nint main() { return adler32(1, "a", 1) & 255; }')
    modules = SOURCES.format('(list "-g" (pkg-config-flags "zlib"))') + '(pkg-config "zlib >= 1")'
    box.run(program(box, modules), status=ord("a") + 1)


def test_a_package_of_the_project(box):
    folder = box.dir / "my deps"
    box.compile("int inner(void) { return 10; }", "my deps/libinner.so", "-Wl,-soname,libinner.so")
    outer = "int inner(void); int outer(void) { return inner(); }"
    box.compile(outer, "my deps/libouter.so", "-Wl,-soname,libouter.so", f"-L{folder}", "-linner")
    box.compile("int whole_path(void) { return 20; }", "my deps/extra.o")
    libs = "-L${pcfiledir} -louter ${pcfiledir}/extra.o -pthread -Wl,-rpath,/nowhere"
    package(box, "outer", Requires="inner >= 1", Libs=libs, Cflags="""'-DTEXT="a b"'""")
    value = "int outer(), whole_path(); int value() { return outer() + whole_path() + TERM; }"
    name = '"my deps/outer.pc"'
    project(box, value)
    script = program(box, SOURCES.format(f"(pkg-config-flags {name})") + f"(pkg-config {name})")
    assert "'inner', required by 'outer', not found" in box.run(script, status=126).stderr
    for term, status in (("1", 31), ("'sizeof TEXT'", 34)):
        package(box, "inner", Libs="-L${pcfiledir} -linner", Cflags=f"-DTERM={term}")
        box.run(script, status=status)


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        ("no-such-package", 126, "no-such-package was not found in the pkg-config search path"),
        ("--version", 126, "--version was not found"),
        ("", 126, "a package's name is expected"),
        ("absent.pc", 127, "absent.pc: no such file"),
        ("my deps/lost.pc", 127, "cannot find -lno-such-library"),
        ("my deps/wraps.pc", 126, "--wrap=f"),
    ],
)
def test_bad_packages(box, name, status, message):
    package(box, "lost", Libs="-lno-such-library")
    package(box, "wraps", Libs="-Wl,--wrap=f")
    assert message in box.run(program(box, f'(pkg-config "{name}")'), status=status).stderr


@pytest.mark.parametrize(
    ("flags", "libraries"),
    [
        ("-fsanitize=address,undefined", ["asan", "ubsan"]),
        ("-fsanitize=thread", ["tsan"]),
        ("-fsanitize=leak", ["lsan"]),
        ("-fsanitize=address,null -fno-sanitize=address", ["ubsan"]),
        ("-fsanitize=undefined -fno-sanitize=all", []),
    ],
)
def test_sanitizers_bring_their_libraries(box, flags, libraries):
    project(box)
    sources = [f'(source "c" src/{name}.c "{flags}")' for name in ("main", "value")]
    box.ctl("export", program(box, " ".join(sources)), "-o", "exported")
    dynamic = box.run("readelf", "-d", "exported").stdout
    needed = [line.split("[lib")[1].split(".")[0] for line in dynamic.split("\n") if "[lib" in line]
    assert needed == [*libraries, "c"]
    assert ("PREINIT_ARRAY" in dynamic) == (libraries not in ([], ["ubsan"]))


def test_runtime_libraries_that_cannot_be_had(box):
    project(box)
    sources = SOURCES.format('"-fsanitize=address"')
    static = box.blueprint(f"(merge /lib/crt0.o {sources} /lib/libc-static)")
    assert "needs the shared C library" in box.ctl("check", static, status=126).stderr
    mixed = program(box, f'{sources} (source "c" "int other;" "-fsanitize=thread")')
    assert "cannot be combined" in box.ctl("check", mixed, status=126).stderr


def test_a_sanitizer_reports_the_real_source(box):
    value = "#include <stdlib.h>\nint value(void) { char *volatile p = malloc(1); return p[1]; }"
    box.ctl("export", project(box, value, '"-g -fsanitize=address"'), "-o", "exported")
    report = box.run("./exported", status=1).stderr
    assert "heap-buffer-overflow" in report
    assert f"{box.dir}/src/value.c:2" in report


@pytest.mark.parametrize(
    "form",
    [
        "{}",
        '(show "^value$" {})',
        '(specialize "lib-dynamic" {})',
        '(specialize "lib-constrained" {})',
    ],
)
def test_openmp(box, form):
    box.write("main.c", MAIN)
    box.write(
        "src/value.c",
        "int value(void) {\n int n = 0;\n#pragma omp parallel num_threads(3) reduction(+:n)\n"
        " ++n;\n return n;\n}\n",
    )
    value = form.format(SOURCES.format('"-fopenmp -pthread"'))
    box.run(program(box, f'(source "c" main.c) {value}'), status=3)


def test_coverage_of_one_source_with_two_sets_of_flags_is_refused(box):
    project(box)
    again = '(hide "." (source "c" src/value.c "--coverage -O0"))'
    script = program(box, SOURCES.format('"--coverage"') + again)
    assert "would share" in box.ctl("export", script, "-o", "exported", status=126).stderr


def test_coverage_lies_beside_the_source_and_matches_the_object(box):
    one, two = "int value(void) {\n return 1;\n}\n", "int value(void) {\n\n\n return 2;\n}\n"
    script = project(box, one, '"--coverage"')

    def counted_return():
        report = box.run("gcov", "--stdout", "src/value.c")
        assert report.stderr == ""
        return [line.split()[0] for line in report.stdout.split("\n") if "return" in line]

    for text, status in ((one, 1), (two, 2), (one, 1)):
        box.write("src/value.c", text)
        assert box.run(script, status=status).stderr == ""
        assert counted_return() == ["1:"]
    box.ctl("check", script)
    box.run(script, status=1)
    assert counted_return() == ["2:"]
    (box.dir / "src/value.gcno").unlink()
    box.run(script, status=1)
    assert counted_return() == ["3:"]
