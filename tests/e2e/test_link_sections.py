"""What becomes of sections: groups, notes, .sframe, order, folding, strings and the PLT."""

import re

import pytest
from harness import skip
from linking import (
    MODES,
    addresses,
    asm_object,
    both,
    both_direct,
    both_refuse,
    c_object,
    gnu_link,
    link,
    readelf,
    same_as_gnu,
)

MAIN = 'int main(void) { puts("hi"); }'


def order_of(box, file, names):
    found = addresses(box, file)
    return sorted(names, key=found.get)


@pytest.mark.parametrize("options", [[], ["-x"], ["--gc-sections", "-u", "main"]])
def test_a_partial_link_keeps_the_names_of_groups(box, options):
    source = """int sum; struct P { P() { sum += 3; } }; struct Q { Q() { sum += 4; } };
    int unused() { return 1; } int main() { P p; Q q; return sum - 7; }"""
    main = box.compile(source, "main.o", "-ffunction-sections", lang="c++")
    ours, theirs = both_direct(box, "-r", *options, main)
    names = [sorted(re.findall(r"' \[(.*)\]", readelf(box, file, "-g"))) for file in (ours, theirs)]
    assert names[0] == names[1] == ["_ZN1PC5Ev", "_ZN1QC5Ev"]
    assert ("_Z6unusedv" in addresses(box, ours)) == ("-u" not in options)
    same_as_gnu(box, ours.rename(box.dir / "joined.o"), driver="g++")


def test_notes_and_groups_under_garbage_collection(box):
    note = '.balign 4; .long 2, 8, 1; .asciz "n"; .balign 4; .quad'
    source = f""".globl _start; _start: call used
      .section .note.kept,"",@note; {note} by_note
      .section .data.a,"aw"; by_note: .byte 1
      .section .text.used,"axG",@progbits,used,comdat; .globl used; used: ret
      .section .data.b,"awG",@progbits,used,comdat; in_group: .byte 1
      .section .text.unused,"axG",@progbits,unused,comdat; .globl unused; unused: ret
      .section .note.dropped,"G",@note,unused,comdat; {note} unused"""
    for file in both_direct(box, "--gc-sections", asm_object(box, "main", source)):
        assert {"by_note", "in_group", "unused"} & set(addresses(box, file)) == {
            "by_note",
            "in_group",
        }
        assert ".note.dropped" not in readelf(box, file, "-S")


def test_sframe_tables_are_merged(box):
    if "--gsframe" not in box.run("as", "--help").stdout:
        skip("the assembler does not write .sframe")
    shared = "inline int f(int x) { return x + 1; } "
    sources = {
        "a": "int a() { return f(1); } int unused() { return 0; }",
        "b": "int a(); int main() { return f(a()) - 3; }",
    }
    inputs = [
        box.compile(shared + text, f"{name}.o", "-Wa,--gsframe", "-ffunction-sections", lang="c++")
        for name, text in sources.items()
    ]

    def rows(file):
        """For each function, its rows without their addresses."""
        names = {address: name for name, address in addresses(box, file).items()}
        tables = re.findall(
            r"pc = 0x(\w+), size = (\d+) bytes\n.*\n((?:.+\n)+)", readelf(box, file, "--sframe")
        )
        starts = [int(start, 16) for start, *_ in tables]
        assert starts == sorted(starts)
        return {
            names.get(int(start, 16)): (size, re.sub(r"[0-9a-f]{16}", "", text))
            for start, size, text in tables
        }

    ours = rows(link(box, *inputs, "-Wl,--gc-sections", driver="g++"))
    theirs = rows(gnu_link(box, *inputs, driver="g++"))  # which would collect the whole table
    assert set(ours) == {"_Z1fi", "_Z1av", "main"}
    assert ours == {name: theirs[name] for name in ours}
    assert "GNU_SFRAME" in readelf(box, "ours", "-l")
    box.run(box.ld, "-r", *inputs, "-o", "joined.o")
    assert rows(link(box, "joined.o", "-Wl,--gc-sections", driver="g++")) == ours


def test_a_request_for_an_executable_stack(box):
    inputs = [
        c_object(box, "main", MAIN),
        box.compile('.section .note.GNU-stack,"x",@progbits', "x.o", lang="asm"),
    ]
    assert "x.o requires an executable stack" in both_refuse(
        box, *inputs, "-Wl,--warn-execstack,--fatal-warnings"
    )
    both_refuse(box, inputs[0], "-Wl,-z,execstack,--warn-execstack,--fatal-warnings")
    for option in ("--no-warn-execstack", "-z,execstack"):
        for file in both(box, *inputs, f"-Wl,{option},--fatal-warnings"):
            assert " RWE " in readelf(box, file, "-l")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("options", ["-z,ibt", "-z,ibt,-z,now", "-z,ibtplt"])
def test_a_plt_for_branch_tracking(box, mode, options):
    main = c_object(
        box,
        "main",
        'int main(void) { int (*volatile f)(const char *) = puts; f("a"); puts("b"); }',
        "-fcf-protection",
        "-fno-pie" if "no" in mode else "-fPIE",
    )
    assert same_as_gnu(box, mode, main, f"-Wl,{options}") == "a\nb\n"
    assert (
        ("IBT" in readelf(box, "ours", "-n"))
        == ("IBT" in readelf(box, "theirs", "-n"))
        == ("plt" not in options)
    )
    listing = box.run("objdump", "-d", "-j.plt", "-j.plt.sec", "ours").stdout
    entries = re.findall(r"^ +\w+0:\t[^\t]+\t(\w+)", listing, re.MULTILINE)
    assert entries[0] == "push" and set(entries[1:]) == {"endbr64"}


@pytest.mark.parametrize(
    "option",
    ["--sort-section=name", "--sort-section=alignment", "--sort-common", "--sort-common=ascending"],
)
def test_sorting(box, option):
    parts = [
        f'.section .data.{name},"aw"; .balign {size}; {name}: .byte 1'
        for name, size in (("c", 2), ("a", 1), ("b", 8))
    ]
    source = (
        ".globl _start; _start: ret; .comm x, 2, 2; .comm y, 8, 8; .comm z, 1, 1\n"
        + "\n".join(parts)
    )
    names = "xyz" if "common" in option else "abc"
    ours, theirs = (
        order_of(box, file, names)
        for file in both_direct(box, option, asm_object(box, "m", source))
    )
    assert ours == theirs != list("xyz" if "common" in option else "cab")


def test_a_symbol_ordering_file(box):
    source = "int x = 1, y = 2; void a(void) {} static void b(void) {} void c(void) { b(); }" + MAIN
    main = c_object(box, "m", source, "-ffunction-sections", "-fdata-sections")
    box.write("order", "\ufeffc\r\n# a comment\r\n\r\nmain\r\ny\r\nb\r\nmissing\r\n")
    result = box.run("gcc", f"-B{box.ld.parent}", main, "-Wl,--symbol-ordering-file=order")
    assert result.stderr.count("warning") == 1 and "names missing," in result.stderr
    assert order_of(box, "a.out", ["a", "b", "c", "main", "x", "y"]) == [
        "c",
        "main",
        "b",
        "a",
        "y",
        "x",
    ]
    assert box.run("./a.out").stdout == "hi\n"


TWINS = r"""
#include <cstdio>
#define KEEP extern "C" __attribute__((noipa))
#define PAIR(make) make(a) make(b)
int one = 1, two = 2;
KEEP void fail(int n) { if (n) throw n; }
#define LEAF(n) KEEP int leaf_##n(int x) { return x * 3 + 1; }
#define LOOP(n) KEEP int odd_##n(int); KEEP int even_##n(int x) { return x ? 2 * odd_##n(x - 1) + 1 : 0; } \
  KEEP int odd_##n(int x) { return x ? 3 * even_##n(x - 1) : 5; }
#define TAKEN(n) KEEP int taken_##n(int x) { return x * 7; }
PAIR(LEAF) PAIR(LOOP) PAIR(TAKEN)
KEEP int data_a() { return one; }
KEEP int data_b() { return two; }
KEEP int caller_a() { return data_a() + 1; }
KEEP int caller_b() { return data_b() + 1; }
KEEP int catch_a() { try { fail(1); } catch (int) { return 1; } return 0; }
KEEP int catch_b() { try { fail(1); } catch (long) { return 1; } return 0; }
int (*volatile pointers[])(int) = {taken_a, taken_b};
int main() {
  std::printf("%d %d %d", leaf_a(1) + leaf_b(2) + even_a(3) + even_b(4), caller_a(), caller_b());
  try { catch_a(), catch_b(); } catch (int) { std::printf(" passed"); }
}"""


@pytest.mark.parametrize(
    ("level", "folded"), [("none", ""), ("safe", "leaf even odd"), ("all", "leaf even odd taken")]
)
def test_identical_code_is_folded(box, level, folded):
    main = box.compile(TWINS, "m.o", "-O2", "-g", "-ffunction-sections", lang="c++")
    expected = same_as_gnu(box, main, driver="g++")
    program = link(box, main, f"-Wl,--icf={level}", driver="g++")
    assert box.run(program).stdout == expected
    found = addresses(box, program)
    twins = "leaf even odd taken data caller catch".split()
    assert [name for name in twins if found[f"{name}_a"] == found[f"{name}_b"]] == folded.split()


def test_folding_tells_static_ifuncs_apart(box):
    function = """__attribute__((target_clones("avx2", "default"))) static int {0}(int x) {{ return x * {1}; }}
    __attribute__((noipa)) int call_{0}(int x) {{ return {0}(x) + 1; }}"""
    source = (
        function.format("a", 2)
        + function.format("b", 3)
        + 'int main(void) { printf("%d %d", call_a(1), call_b(1)); }'
    )
    main = c_object(box, "m", source, "-O2", "-ffunction-sections")
    assert box.run(link(box, main, "-Wl,--icf=all")).stdout == "3 4"


def test_folding_follows_a_long_chain_of_calls(box):
    function = '.section .text.{0}{1},"ax"; {0}{1}: jmp {0}{2}\n'
    source = "".join(function.format(name, n, n + 1) for name in "ab" for n in range(300))
    source += ".text; .globl _start; _start: jmp b0; a300: ud2\n"
    source += '.section .text.end,"ax"; b300: mov $60, %eax; xor %edi, %edi; syscall'
    box.run(box.ld, "--icf=all", asm_object(box, "m", source))
    box.run("./a.out")


def test_strings_share_their_tails(box):
    one = c_object(
        box,
        "one",
        'const char *a = "a rather long ending", *c = "g"; int long_variable_name;',
        "-O1",
        "-g",
    )
    source = 'extern const char *a, *c; int variable_name; const char *b = "long ending"; int main(void) { printf("%s|%s|%s|%d", a, b, c, (int)(b - a)); }'
    inputs = [one, c_object(box, "two", source, "-O1", "-g")]
    assert same_as_gnu(box, *inputs) == "a rather long ending|long ending|g|9"
    assert link(box, *inputs, "-Wl,-O2", "-s").read_bytes().count(b"long ending") == 1
    program = link(box, *inputs, "-Wl,-O2")
    assert readelf(box, program, "-p.debug_str").count("variable_name") == 1
    assert "): variable_name\n" in readelf(box, program, "--debug-dump=info")


def test_data_for_another_machine(box):
    data = asm_object(box, "data", '.data; .globl text; text: .asciz "hi"').read_bytes()
    box.write("foreign.o", data[:18] + (183).to_bytes(2, "little") + data[20:])
    inputs = [c_object(box, "m", "extern char text[]; int main(void) { puts(text); }"), "foreign.o"]
    assert "is for AArch64" in link(box, *inputs, status=1)
    assert box.run(link(box, *inputs, "-Wl,--no-warn-mismatch")).stdout == "hi\n"


def test_data_in_a_32_bit_object(box):
    box.write("blob", "hi\0")
    box.run("objcopy", "-I", "binary", "-O", "elf32-i386", "blob", "blob.o")
    main = c_object(
        box, "m", "extern char _binary_blob_start[]; int main(void) { puts(_binary_blob_start); }"
    )
    assert same_as_gnu(box, main, "blob.o", "-Wl,--no-warn-mismatch,-z,noexecstack") == "hi\n"


def test_a_pie_at_a_given_address(box):
    main = c_object(
        box, "m", 'extern char __ehdr_start[]; int main(void) { printf("%p", __ehdr_start); }'
    )
    assert same_as_gnu(box, "-pie", main, "-Wl,-Ttext-segment=0x30000000") == "0x30000000"


def test_a_static_pie_whose_line_ends_in_bdynamic(box):
    libraries = ["-nodefaultlibs", "-Wl,--start-group,-lc,-lgcc,-lgcc_eh,--end-group,-Bdynamic"]
    assert same_as_gnu(box, "-static-pie", c_object(box, "m", MAIN), *libraries) == "hi\n"
