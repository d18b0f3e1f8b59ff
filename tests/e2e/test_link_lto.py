"""Link-time optimisation takes the link's options, and its cache gives nothing stale."""

import pytest
from harness import quoted, require
from linking import addresses, both, both_refuse, c_object, link, readelf, same_as_gnu

COMPILERS = ["gcc", "clang-14"]


def lto_object(box, name, source, *flags, compiler="gcc"):
    if compiler != "gcc":
        require("llvm-lto2-14")
    return c_object(box, name, source, "-O2", "-flto", *flags, compiler=compiler)


def including(path, directive=".incbin"):
    return rf"""asm(".pushsection .rodata\n.globl text\ntext: {directive} \"{path}\"\n.byte 0\n.popsection");
    extern const char text[]; int main(void) {{ fputs(text, stdout); }}"""


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    ("absolute", "directive"), [(False, ".incbin"), (True, ".INCBIN"), (True, ".incbin /**/")]
)
def test_included_files_are_read_at_each_link(box, compiler, absolute, directive):
    note = box.write("note.txt", "first")
    main = lto_object(
        box, "main", including(note if absolute else note.name, directive), compiler=compiler
    )
    for text in ("first", "second"):
        note.write_text(text)
        assert box.run(link(box, "-flto", main, driver=compiler)).stdout == text


@pytest.mark.parametrize("compiler", COMPILERS)
def test_an_included_file_is_an_input_of_a_blueprint(box, compiler):
    note = box.write("note.txt", "first")
    main = lto_object(box, "main", including(note), "-fPIE", compiler=compiler)
    script = box.blueprint(f"(merge /lib/crt0.o {quoted(main)} /lib/libc)")
    for text in ("first", "the second"):
        note.write_text(text)
        assert box.run(script).stdout == text


def test_another_assembler_is_not_served_from_the_cache(box):
    main = lto_object(box, "main", "int main(void) {}")
    assert "mark" not in addresses(box, link(box, main))
    box.write("tools/as", '#!/bin/sh\nexec /usr/bin/as --defsym mark=1 "$@"\n', 0o755)
    box.run("gcc", f"-B{box.ld.parent}", main, env={"PATH": f"{box.dir}/tools:/usr/bin"})
    assert "mark" in addresses(box, "a.out")


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("folder", ["job@2", "a b", "a,b"])
def test_any_temporary_folder_will_do(box, compiler, folder):
    main = lto_object(box, "main", "int main(void) {}", "-g", compiler=compiler)
    (box.dir / folder).mkdir()
    box.run(
        compiler,
        f"-B{box.ld.parent}",
        "-flto",
        "-g",
        "-gsplit-dwarf",
        main,
        env={"TMPDIR": box.dir / folder},
    )
    box.run("./a.out")


def test_gccs_warnings_and_errors_reach_the_user(box):
    inputs = [
        lto_object(box, "one", "long total = 1;"),
        lto_object(box, "two", "extern char total; int main(void) { return total != 1; }"),
    ]
    for _ in ("compiled", "cached"):
        assert "lto-type-mismatch" in box.run("gcc", f"-B{box.ld.parent}", "-flto", *inputs).stderr
    assert "lto-type-mismatch" in both_refuse(box, "-flto", "-Werror=lto-type-mismatch", *inputs)


def test_instrumentation(box):
    source = (
        "int main(int n, char **v) { volatile char *p = malloc(8); p[7 + n] = 1; free((void *)p); }"
    )
    main = lto_object(box, "main", source, "-fsanitize=address")
    for file in both(box, "-flto", "-fsanitize=address", main):
        assert "heap-buffer-overflow" in box.run(file, status=1).stderr


def test_gccs_level_and_jobs(box):
    main = lto_object(box, "main", 'int main(void) { puts("hi"); }', "-g")
    for flags in (["-flto=2", "-Os"], ["-flto=auto", "-O3", "-flto-partition=max"]):
        assert same_as_gnu(box, *flags, "-g", main) == "hi\n"
        producers = [
            line for line in readelf(box, "ours", "-p.debug_str").splitlines() if "GIMPLE" in line
        ]
        assert producers and all(f" {flags[1]}" in line for line in producers)


def test_llvms_level_and_jobs(box):
    parts = {
        "main": "int helper(int); int main(int n, char **v) { return helper(n) - 2; }",
        "helper": "int helper(int x) { return x * 2; }",
    }
    for kind, more in (("-flto", []), ("-flto=thin", ["-flto-jobs=2"])):
        inputs = [
            lto_object(box, name, text, kind, compiler="clang-14") for name, text in parts.items()
        ]
        for level, inlined in (("-O0", False), ("-O2", True)):
            program = link(box, kind, level, *more, *inputs, driver="clang-14")
            box.run(program)
            assert (
                "<helper>\n" not in box.run("objdump", "--disassemble=main", program).stdout
            ) == inlined
    assert "-no-such-option" in link(
        box,
        "-flto",
        *inputs,
        "-Wl,-plugin-opt=-no-such-option",
        output="no",
        driver="clang-14",
        status=1,
    )


@pytest.mark.parametrize(("flag", "optimised"), [("-flto", True), ("-fno-lto", False)])
def test_fat_objects_follow_the_links_flag(box, flag, optimised):
    sources = {
        "main": "int helper(void); int main(void) { return helper(); }",
        "helper": "int helper(void) { return 0; }",
    }
    inputs = [lto_object(box, name, text, "-ffat-lto-objects") for name, text in sources.items()]
    for file in both(box, flag, *inputs):
        assert ("helper" not in addresses(box, file)) == optimised


def test_a_call_that_code_generation_adds_goes_to_the_first_archive(box):
    box.run(
        "ar",
        "rcs",
        "libh.a",
        c_object(box, "h", "__int128 __modti3(__int128 a, __int128 b) { return 42; }"),
    )
    main = lto_object(
        box,
        "main",
        'volatile __int128 a = 10, b = 4; int main(void) { printf("%d", (int)(a % b)); }',
    )
    for libgcc in ("-shared-libgcc", "-static-libgcc"):
        assert same_as_gnu(box, "-flto", main, "libh.a", libgcc) == "42"


def test_unreadable_bitcode_that_nothing_needs(box):
    box.run("ar", "rc", "libodd.a", box.write("odd.o", b"BC\xc0\xde junk"))
    same_as_gnu(box, c_object(box, "main", "int main(void) {}"), "libodd.a")
