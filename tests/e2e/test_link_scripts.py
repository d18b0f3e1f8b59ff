"""Linker scripts with SECTIONS, MEMORY and PHDRS, each against GNU ld."""

import re

import pytest
from harness import require
from linking import (
    MODES,
    addresses,
    asm_object,
    both_direct,
    c_object,
    link,
    readelf,
    same_as_gnu,
)

# It exits with the sum of its variables.
FIRST = """
.text; .globl _start
_start: mov value(%rip), %edi; add constant(%rip), %edi; add zeros(%rip), %edi
  add late(%rip), %edi; mov $60, %eax; syscall
.section .text.b,"ax"; .balign 16; text_b: nop
.section .text.a,"ax"; .balign 4; text_a: ret
.section .rodata; constant: .long 20
.data; value: .long 3
.section .table.20,"a"; .balign 2; table_20: .byte 2
.section .table.3,"a"; .balign 8; table_3: .byte 1
.bss; .balign 32; zeros: .zero 40
.comm common, 24, 8
"""
SECOND = """
.text; .globl second; second: ret
.data; .globl late; .balign 8; late: .long 19
.section .table.1,"a"; table_1: .byte 3
.section .unmentioned,"aw"; orphan_data: .long 1
.section .boot,"ax"; orphan_code: ret
.section .fixed,"a"; orphan_constant: .byte 9
"""
USUAL = ".rodata : { *(.rodata) *(.table.*) } . = ALIGN(4096); .data : { *(.data) } .bss : { *(.bss) *(COMMON) }"

LAYOUTS = {
    "plain": f"SECTIONS {{ . = 0x10000; .text : {{ *(.text .text.*) }} {USUAL} }}",
    "orphans only": "SECTIONS { . = 0x10000; .text : { *(.text) } . = 0x30000; .data : { *(.data) } end = .; }",
    "sorted": f"""SECTIONS {{ . = 0x20000;
      .text : {{ *second.o(.text) *(.text) *(SORT_BY_NAME(.text.*)) }}
      .a : {{ first = .; KEEP(*(SORT_BY_INIT_PRIORITY(.table.*))) last = .; }} {USUAL} }}""",
    "by alignment": f"""SECTIONS {{ . = 0x20000;
      .text : SUBALIGN(32) {{ *(EXCLUDE_FILE(*first.o) .text) *(.text*) }}
      .a ALIGN(0x100) : {{ *(SORT_BY_ALIGNMENT(.table.*)) }}
      .b : ALIGN(64) {{ *(.fixed .boot) }} {USUAL} }}""",
    "counter": f"""SECTIONS {{ . = 1M; .text : {{ *(.text*) . = ALIGN(64); a = .; . += 5; b = 3;
        . = 0x100; c = ABSOLUTE(.); d = . - a; BYTE(1) SHORT(2) LONG(a) QUAD(_start) FILL(0xab) . += 3;
        e = ALIGN(8); }} =0x11223344
      .gap : {{ . += 0x30; }} .empty : {{ inside = .; *(.none) }} {USUAL} after = .; }}""",
    "expressions": f"""a = 1 + 2 * 3 << 1; b = a > 3 ? 010 : 2; c = -7 / 2; d = ~0 & 0xf0 | 1; e = 7 % 4 == 3 && !0;
      f = MAX(3, 4K) + MIN(1, 2) + LOG2CEIL(513); g = DEFINED(late) ? late : 1; h = DEFINED(h) ? h : 20h;
      i = 1; i += 2; i <<= 2; j = ALIGN(17, 8); forward = later + 1; k = CONSTANT(MAXPAGESIZE);
      second = DEFINED(second) ? second : 0; PROVIDE(unused = 1); PROVIDE(late = 1); PROVIDE(p = q); PROVIDE(q = 5); r = p;
      SECTIONS {{ . = 0x10000; size = SIZEOF(.data); .text : {{ *(.text*) }} {USUAL}
        later = ADDR(.data) + ALIGNOF(.bss); load = LOADADDR(.data); ASSERT(. > 0x10000, "low") }}""",
    "memory": """MEMORY { rom (rx) : ORIGIN = 0x100000, LENGTH = 64K
        ram (w!x) : org = ORIGIN(rom) + 1M, len = 0x8000 }
      REGION_ALIAS("flash", rom);
      SECTIONS { .text : { *(.text*) } > flash .rodata : { *(.rodata .table.*) }
        .data : { data_start = .; *(.data) } > ram AT> rom
        .more : { *(.unmentioned) } > ram
        .bss (NOLOAD) : ALIGN(4K) { *(.bss COMMON) } > ram
        image = LOADADDR(.data); more = LOADADDR(.more); top = ORIGIN(ram) + LENGTH(ram); }""",
    "load addresses": """SECTIONS { .text 0x10000 : { *(.text*) *(.rodata .table.*) }
      .data 0x50000 : AT(ADDR(.text) + 0x1000) { *(.data) } .bss : { *(.bss COMMON) }
      /DISCARD/ : { *(.unmentioned .boot .fixed) } bss = LOADADDR(.bss); }""",
    "room that is not loaded": """MEMORY { rom : o = 0x10000, l = 4K ram : o = 0x40000, l = 4K }
      SECTIONS { .text : { *(.text* .rodata .table.* .fixed .boot) LONG(1) } > rom
        .data : { *(.data .unmentioned) } > ram .bss : { *(.bss COMMON) } > ram
        .heap (COPY) : { heap = .; . += 0x100; limit = .; } > ram after = .; }""",
    "empty sections": f"""SECTIONS {{ . = 0x10000; .text : {{ *(.text*) }} .unused 0x90000 : {{ }}
      .mark 0x20000 : {{ mark = .; }} after = .; {USUAL} }}""",
    "one load offset": """SECTIONS { . = 0x800000; .text : AT(0x1000) { *(.text* .boot) }
      .rodata ALIGN(4K) : { *(.rodata .table.* .fixed) } .data ALIGN(4K) : { *(.data .unmentioned) *(.bss COMMON) } }""",
    "a name twice": """SECTIONS { . = 0x10000; .data : { *first.o(.data) } .text ALIGN(4K) : { *(.text*) }
      .rodata : { *(.rodata .table.* .fixed) } . = 0x30000; .data : { again = .; *(.data .unmentioned) }
      .own : { own = .; *first.o(COMMON) } .bss : { *(.bss) } }""",
    "only regions": "MEMORY { rom (rx) : o = 0x10000, l = 4K ram (w) : o = 0x40000, l = 4K }",
    "segments": """PHDRS { head PT_PHDR PHDRS; code PT_LOAD FILEHDR PHDRS FLAGS(5); data PT_LOAD; mark 0x60000001; }
      SECTIONS { . = 0x400000 + SIZEOF_HEADERS; .text : { *(.text*) } :code
        .rodata : { *(.rodata .table.*) } :code :mark .fixed : { *(.fixed) } :code . = ALIGN(0x1000);
        .data : { *(.data) } :data .bss : { *(.bss COMMON) } }""",
}


@pytest.fixture
def objects(box):
    asm_object(box, "first", FIRST), asm_object(box, "second", SECOND)
    return "first.o", "second.o"


def segments(box, file):
    """Each one's type, address, load address, size in memory and permissions."""
    return re.findall(
        r"^  (\S+) +0x\w+ (\w+) (\w+) \w+ (\w+) (...) ", readelf(box, file, "-l"), re.MULTILINE
    )


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(box, objects, name):
    ours, theirs = both_direct(
        box, "-T", box.write("script", "ENTRY(_start) " + LAYOUTS[name]), *objects
    )
    assert addresses(box, ours) == addresses(box, theirs)
    assert segments(box, ours) == segments(box, theirs)
    assert box.run(ours, status=None).returncode == box.run(theirs, status=None).returncode == 42
    readelf(box, ours, "--all")


def test_data_and_fill(box, objects):
    script = """SECTIONS { .text 0x10000 : { *(.text*) } .made 0x20000 : { BYTE(1) . = 6; SHORT(0x203)
      FILL(0xaabbcc) . += 7; LONG(_start + 1) QUAD(-2) FILL(1 + 1) . = ALIGN(16); } =0x1122 }"""
    dumps = [
        readelf(box, file, "-x.made")
        for file in both_direct(box, "-T", box.write("s", script), *objects)
    ]
    assert dumps[0] == dumps[1]
    assert "aabbccaa" in dumps[0]


PROGRAM = r"""
#include <cstdio>
#include <stdexcept>
thread_local int local = 4, cleared;
static struct Early { Early() { std::printf("early "); } } early;
__attribute__((constructor(200))) static void earlier() { std::printf("earlier "); }
int main() {
  try { throw std::runtime_error("thrown"); } catch (std::exception &e) { std::fputs(e.what(), stdout); }
  std::printf(" %d\n", local + cleared);
}"""


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("options", ["-O1", "--gc-sections,-z,now,-z,pack-relative-relocs,-q"])
def test_gnu_lds_own_script(box, mode, options):
    flags = ["-pie"] * ("pie" in mode and mode != "-no-pie") + ["-z", "now"] * ("now" in options)
    box.write("script", box.run(require("ld.bfd"), *flags, "--verbose").stdout.split("=" * 50)[1])
    main = box.compile(PROGRAM, "main.o", "-g", "-fPIE", "-ffunction-sections", lang="c++")
    program = link(box, mode, main, f"-Wl,-T,script,{options}", driver="g++")
    assert box.run(program).stdout == "earlier early thrown 4\n"
    kinds = [(kind, flags) for kind, *_, flags in segments(box, program)]
    assert [flags for kind, flags in kinds if kind == "LOAD"] == ["R  ", "R E", "R  ", "RW "]
    assert ("GNU_RELRO", "R  ") in kinds
    readelf(box, program, "--all")


TABLE = r"""
#define ENTRY(n) __attribute__((section(".entries." #n), used)) static const char *const e##n = #n;
ENTRY(2) ENTRY(1) ENTRY(3)
extern const char *const entries_start[], *const entries_end[];
int main(void) { for (const char *const *e = entries_start; e < entries_end; ++e) puts(*e); }"""
ENTRIES = """SECTIONS { .entries : ALIGN(8) { PROVIDE(entries_start = .);
  KEEP(*(SORT(.entries.*))) PROVIDE_HIDDEN(entries_end = .); } }"""


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "place", ["AFTER .data", "BEFORE .bss", "AFTER .data.rel.ro", "AFTER .tdata1", None]
)
def test_a_table_added_to_the_default_layout(box, mode, place):
    box.write("script", ENTRIES + (f" INSERT {place};" if place else ""))
    main = c_object(box, "main", TABLE, "-fPIE")
    arguments = [mode, main, "-Wl,--gc-sections", "-Tscript" if place else "script"]
    if place == "AFTER .tdata1":
        assert "script:2: there is no output section .tdata1" in link(box, *arguments, status=1)
        return
    assert same_as_gnu(box, *arguments) == "1\n2\n3\n"
    if place:
        protected = [
            " .entries " in readelf(box, file, "-l").splitlines()[-1] for file in ("ours", "theirs")
        ]
        assert protected == ["rel.ro" in place] * 2


def test_a_shared_library_with_a_script(box):
    box.write("script", ENTRIES + " INSERT AFTER .data;")
    library = c_object(box, "lib", TABLE.replace("main", "list"), "-fPIC")
    link(box, "-shared", library, "-Tscript", output="liblist.so")
    main = c_object(box, "main", "int list(void); int main(void) { list(); }")
    assert same_as_gnu(box, main, "liblist.so") == "1\n2\n3\n"


def test_a_partial_link_with_a_script(box):
    box.write(
        "script",
        ENTRIES.replace("PROVIDE(", "HIDDEN(") + "SECTIONS { /DISCARD/ : { *(.comment) } }",
    )
    for joined in both_direct(box, "-r", "-Tscript", c_object(box, "main", TABLE, "-fPIE")):
        assert ".comment" not in readelf(box, joined, "-S")
        assert box.run(link(box, joined, output="program")).stdout == "1\n2\n3\n"


def test_files_that_a_script_names(box, objects):
    box.write("parts/tables.ld", "KEEP(*(.table.*))")
    box.write("parts/inputs.ld", "SEARCH_DIR(archives) INPUT(first.o) ENTRY(second) OUTPUT(named)")
    box.write(
        "parts/main.ld",
        f"""INCLUDE inputs.ld OUTPUT_FORMAT("elf64-x86-64") OUTPUT_ARCH(i386:x86-64)
      SECTIONS {{ . = 0x10000; .theirs : {{ *libsecond.a:second.o(.text) }} .text : {{ :*(.text*) }}
      .tables : {{ INCLUDE tables.ld }} {USUAL} }}""",
    )
    (box.dir / "archives").mkdir()
    box.run("ar", "rcs", "archives/libsecond.a", "second.o")
    arguments = "-Lparts", "-T", "main.ld", "-lsecond"
    ours, theirs = both_direct(box, *arguments)
    assert addresses(box, ours) == addresses(box, theirs)
    box.run(box.ld, *arguments, "--dependency-file=rules")
    assert re.search(r"Entry point address: +0x10000\n", readelf(box, "named", "-h"))
    assert "parts/tables.ld" in (box.dir / "rules").read_text()


def test_memory_usage(box, objects):
    arguments = "--print-memory-usage", "-T", box.write("s", LAYOUTS["memory"]), *objects
    ours, theirs = (box.run(linker, *arguments).stdout for linker in (box.ld, require("ld.bfd")))
    assert ours == theirs


@pytest.mark.parametrize("saved", [lambda t: t.replace(" ", "\r\n"), lambda t: "\ufeff" + t])
def test_a_script_saved_on_windows(box, objects, saved):
    for name, text in (("clean", LAYOUTS["memory"]), ("saved", saved(LAYOUTS["memory"]))):
        box.run(box.ld, "-T", box.write(f"{name}.ld", text), *objects, "-o", name)
    assert (box.dir / "saved").read_bytes() == (box.dir / "clean").read_bytes()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("SECTIONS {\n .text { } }", "s:2: expected `:`, found `{`"),
        ("\nSECTIONS {\n .text : { *(.text) }", "s:2: this `{` has no `}`"),
        ("a = 1\nb = 2;", "s:2: expected `;`, found `b`"),
        ("\na = 08z;", "s:2: `08z` is not a number"),
        ("\n\n/* open", "s:3: a comment has no end"),
        ("\nSECTION { }", "s:2: expected a supported command"),
        ("\na = missing;", "s:2: undefined symbol: missing"),
        ("\na = 1 / 0;", "s:2: division by zero"),
        ("\na = ADDR(.gone);", "s:2: there is no output section .gone"),
        ('\nASSERT(late < 8, "too late")', "s:2: too late"),
        ("a = b + 1; b = a;", "symbol a does not settle"),
        ("a = " + "(" * 5000, "s:1: the expression is nested too deeply"),
        ("a = 1" + "+1" * 5000, "s:1: the expression is too long"),
        ("\nINCLUDE s", "s:2: scripts name each other in a cycle"),
        ("\nINCLUDE gone.ld", "s:2: cannot find gone.ld"),
        ("\nOUTPUT_FORMAT(elf32-i386)", "s:2: `elf32-i386` is not supported"),
        ("SECTIONS {\n OVERLAY : { } }", "s:2: OVERLAY is not supported"),
        ("SECTIONS { .text : {\n third.o(.text) } }", "s:2: `third.o` is not among the inputs"),
        (
            "SECTIONS { .text : { *(.text)\n . = 1; } }",
            "s:2: the location counter cannot move back",
        ),
        ("SECTIONS {\n .text : { *(.text) } > rom }", "s:2: there is no memory region rom"),
        (
            "PHDRS { a PT_LOAD; } SECTIONS {\n .text : { *(.text) } :b }",
            "s:2: PHDRS has no segment b",
        ),
        (
            "MEMORY { m : o = 0, l = 4 } SECTIONS {\n .data : { *(.data) } > m }",
            "s:2: section .data does not fit: memory region m overflowed by 8 bytes",
        ),
        (
            "SECTIONS { .text 0x1000 : { *(.text) } .data 0x1004 : { *(.data) } }",
            "sections .text and .data overlap",
        ),
        ("SECTIONS { /DISCARD/ : { *(.data) } }", "refers to a discarded section"),
        ("PHDRS { a PT_LOAD; } SECTIONS { .text : { *(.text) } }", "no section is assigned"),
        (
            "PHDRS { a PT_LOAD; } SECTIONS { .text : { *(.text) } :a .data : AT(1M) { *(.data) } }",
            "not loaded where its segment would put it",
        ),
        (
            "SECTIONS { .text 0x1000 : { *(.text) QUAD(__ehdr_start) } }",
            "no segment holds the headers",
        ),
        ("\nSECTIONS\u00a0{ }", "s:2: a no-break space"),
        ("\nVERSION { }", "s:2: the list of symbols is empty"),
        ("VERSION {\n A { a; };\n A { b; }; }", "s:3: version A is defined twice"),
    ],
    ids=lambda value: value[:30],
)
def test_faults_in_scripts(box, objects, script, message):
    box.write("s", script)
    assert message in box.run(box.ld, "-T", "s", *objects, status=1).stderr
    assert not (box.dir / "a.out").exists()


def test_a_symbol_that_may_or_may_not_move(box, objects):
    box.write("s", "SECTIONS { .data : { *(.data) } \n either = SIZEOF(.data) ? . : 0; }")
    assert (
        "s:2: whether either is an address"
        in box.run(box.ld, "-pie", "-Ts", *objects, status=1).stderr
    )


def test_an_unused_got_can_be_discarded(box):
    main = c_object(
        box,
        "m",
        'int v; int _start(void) { return v; } asm(".globl _GLOBAL_OFFSET_TABLE_");',
        "-fPIC",
    )
    box.write("s", "SECTIONS { .text : { *(.text) } .bss : { *(.bss) } /DISCARD/ : { *(*) } }")
    for file in both_direct(box, "-Ts", main):
        assert ".got" not in readelf(box, file, "-S")


def test_orphans_on_request(box, objects):
    arguments = box.ld, "-T", box.write("s", LAYOUTS["plain"]), *objects
    assert (
        "does not place section .boot"
        in box.run(*arguments, "--orphan-handling=error", status=1).stderr
    )
    box.run(*arguments, "--orphan-handling=discard")
    assert ".boot" not in readelf(box, "a.out", "-S")


def test_defsym_takes_expressions_and_the_linkers_symbols(box):
    names = "_end", "__bss_start", "_DYNAMIC", "_GLOBAL_OFFSET_TABLE_", "main"
    options = [f"-Wl,--defsym,my{name}={name}+2*4" for name in names]
    found = addresses(box, link(box, "-no-pie", c_object(box, "m", "int main(void) {}"), *options))
    assert [found[f"my{name}"] - found[name] for name in names] == [8] * 5


@pytest.mark.parametrize("option", ["-N", "-n"])
def test_layouts_without_pages(box, option):
    writes_code = "movb $7, 1f + 1(%rip); jmp 1f" if option == "-N" else ""
    source = f""".globl _start; _start: {writes_code}
      1: mov $3, %edi; add value(%rip), %edi; mov $60, %eax; syscall; .data; value: .long 1"""
    ours, theirs = both_direct(box, option, asm_object(box, "main", source))
    for file in (ours, theirs):
        box.run(file, status=8 if option == "-N" else 4)
    loads = [flags for kind, *_, flags in segments(box, ours) if kind == "LOAD"]
    assert loads == (["RWE"] if option == "-N" else ["R E", "RW "])
    assert ours.stat().st_size < 2 * 4096


def test_a_boot_sector(box):
    source = """.code16; mov $text, %si; hlt; .section .rodata; text: .asciz "hi"; .data; .byte 1"""
    images = []
    for file in both_direct(box, "-N", "-Ttext=0x7c00", asm_object(box, "boot", source)):
        box.run("objcopy", "-O", "binary", file, "image")
        images.append((box.dir / "image").read_bytes())
    assert images[0] == images[1] == b"\xbe\x04\x7c\xf4hi\0\x01"
