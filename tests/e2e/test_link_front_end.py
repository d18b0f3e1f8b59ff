"""The command line of `ld`, and the linker's messages."""

import pytest
from linking import c_object, link, readelf

MAIN = 'int main(void) { puts("hi"); }'


def complaint(box, *arguments):
    return box.run(box.ld, *arguments, status=1).stderr


@pytest.mark.parametrize(
    "option",
    [
        "--frobnicate",
        "-frobnicate",
        "-embedded-relocs",
        "--icf=some",
        "-zunique-symbol",
        "-unique=.data.apart",
        "-traditional-format",
        "--no-undef",
        "-plugin-opt=thinlto-index-only",
        "--threads=0",
        "-Tldata-segment=0",
        "-melf_i386",
        "-Q",
    ],
)
def test_unknown_options_are_errors(box, option):
    assert option in complaint(box, option, "main.o")


def test_missing_things(box):
    assert "cannot find -lnowhere" in complaint(box, "-lnowhere")
    assert "no input files" in complaint(box)
    assert "needs a value" in complaint(box, "-o")
    assert "gone.o" in complaint(box, "gone.o")
    assert "entry point" in complaint(box, c_object(box, "f", "void f(void) {}"))


def test_undefined_symbol(box):
    main = box.compile("namespace n { int f(int); } int main() { n::f(1); }", "m.o", lang="c++")
    message = link(box, main, status=1)
    for part in ("undefined symbol: n::f(int)", "m.o:(.text+", "in main", "add the object"):
        assert part in message
    library = c_object(box, "lib", "void gone(void); void f(void) { gone(); }", "-fPIC")
    assert "gone" in link(box, "-shared", "-Wl,-z,defs", library, status=1)
    link(box, "-shared", library, output="libf.so")
    user = c_object(box, "user", "void f(void); int main(void) { f(); }")
    assert "gone\n  referenced by ./libf.so" in link(box, user, "-L.", "-lf", status=1)


def test_duplicate_symbol(box):
    objects = [c_object(box, name, MAIN) for name in ("one", "two")]
    message = link(box, *objects, status=1)
    for part in ("duplicate symbol: main", "one.o", "two.o", "remove one"):
        assert part in message
    assert box.run(link(box, *objects, "-Wl,-z,muldefs")).stdout == "hi\n"


def test_wrong_architecture(box):
    message = complaint(box, box.compile("int x;", "narrow.o", "-m32"))
    assert "narrow.o is for i386, not x86-64\n  rebuild it" in message


def test_damaged_inputs(box):
    main = c_object(box, "main", MAIN)
    box.run("ar", "rc", "lib.a", main)
    box.run("ar", "rcT", "thin.a", main)
    for name, source in (("cut.o", main), ("cut.a", box.dir / "lib.a")):
        box.write(name, source.read_bytes()[:-200])
        message = link(box, name, status=1)
        assert f"{name} is damaged" in message
        assert "rebuild" in message
    main.unlink()
    assert "thin.a has lost a member" in link(box, "thin.a", status=1)
    assert "not an object" in complaint(box, box.write("notes.txt", "hello"))
    assert "cycle" in complaint(box, box.write("loop.so", "INPUT(loop.so)"))


def test_a_failed_link_leaves_the_old_output(box):
    old = box.write("out", "old")
    complaint(box, c_object(box, "main", MAIN), "-o", old)
    assert old.read_text() == "old"
    assert not list(box.dir.glob(".link*"))


def test_reports_and_response_files(box):
    main = c_object(box, "with space", MAIN)
    box.write("words", f"'{main}' -Map=map\n--dependency-file deps --build-id=0xc0ffee")
    assert box.run(link(box, "-Wl,@words")).stdout == "hi\n"
    assert "Build ID: c0ffee" in readelf(box, "ours", "-n")
    assert "with space.o:(.text)" in (box.dir / "map").read_text()
    assert "with\\ space.o" in (box.dir / "deps").read_text()
    assert ".symtab" not in readelf(box, link(box, main, "-s"), "-S")
    assert "GNU ld" in box.run(box.ld, "--version").stdout
    assert "--gc-sections" in box.run(box.ld, "--help").stdout


def test_output_to_a_pipe(box):
    main = c_object(box, "main", MAIN)
    piped = box.run(box.ld, "-r", main, "-o", "/proc/self/fd/1", text=False).stdout
    box.run(box.ld, "-r", main, "-o", "file.o")
    assert piped == (box.dir / "file.o").read_bytes()


def test_print_blueprint_writes_no_output(box):
    main = c_object(box, "main", MAIN)
    text = box.run("gcc", f"-B{box.ld.parent}", main, "-Wl,--print-blueprint,--wrap=puts").stdout
    assert "\n(merge\n" in text
    assert f'(rename-refs "^puts$" "__wrap_puts" "{main}")' in text
    assert not (box.dir / "a.out").exists()


def test_an_unmarked_object_makes_the_stack_executable_with_a_warning(box):
    inputs = [c_object(box, "main", MAIN), box.compile("nop", "bare.o", lang="asm")]
    assert "bare.o has no .note.GNU-stack" in link(box, *inputs, "-Wl,--fatal-warnings", status=1)
    assert " RWE " in readelf(box, link(box, *inputs), "-l")
    assert " RWE " not in readelf(box, link(box, *inputs, "-Wl,-z,noexecstack"), "-l")


def test_faults_in_version_scripts(box):
    arguments = ["-shared", c_object(box, "f", "void f(void) {}"), "--version-script=map"]
    box.write("map", "{ global: f; missing; };")
    box.run(box.ld, *arguments)
    assert "undefined symbol: missing" in complaint(box, *arguments, "--no-undefined-version")
    box.write("map", "V1 {\n f g; };")
    assert "map:2: expected `;`" in complaint(box, *arguments)


def test_the_printed_blueprint_is_the_same_program(box):
    source = r"""int __real_puts(const char *);
    int __wrap_puts(const char *text) { printf("wrapped "); return __real_puts(text); }"""
    inputs = [c_object(box, "main", MAIN), c_object(box, "wrapper", source), "-Wl,--wrap=puts"]
    text = box.run("gcc", f"-B{box.ld.parent}", *inputs, "-Wl,--print-blueprint").stdout
    assert box.run(link(box, *inputs)).stdout == "wrapped hi\n"
    assert box.run(box.blueprint(text)).stdout == "wrapped hi\n"
