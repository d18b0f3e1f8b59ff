"""Operators together with exports, libraries, constraints and multiplex: none is lost silently."""

import resource
import signal

import pytest
from test_operators import PROGRAM, output, refusal, source

OBJECTS = {
    "both": "int f(void) { return 1; } int g(void) { return f() + 10; }",
    "other": "int f(void) { return 5; } int k(void) { return f(); }",
    "f": "int f(void) { return 2; }",
    "g": "int f(void); int g(void) { return f() + 10; }",
    "main": '#include <stdio.h>\nint g(void); int main(void) { printf("%d", g()); }',
}


@pytest.fixture
def box(shared_box):
    for name, text in OBJECTS.items():
        shared_box.compile(text, f"{name}.o", "-fPIC")
    return shared_box


def lazy(module):
    return f'(specialize "lib-dynamic" {module})'


def warnings(box, text):
    return box.ctl("check", box.blueprint(text)).stderr


@pytest.mark.parametrize(("kind", "suffix"), [("--shared", "so"), ("--relocatable", "o")])
def test_what_exports_hide_stays_their_own(box, kind, suffix):
    files = [box.dir / f"hidden-{name}.{suffix}" for name in ("both", "other")]
    for name, file in zip(("both", "other"), files):
        box.ctl("export", box.blueprint(f'(hide "^f$" {name}.o)'), kind, "-o", file)
    user = box.compile("int g(void), k(void); int main() { return g() * k(); }", "user", *files)
    box.run(user, status=55)


def test_an_archive_alone_is_exported_whole(box):
    box.run("ar", "rcs", "libboth.a", "both.o")
    box.ctl("export", box.blueprint("libboth.a"), "--shared", "-o", "whole.so")
    assert " T g\n" in box.run("nm", "-D", "whole.so").stdout


@pytest.mark.parametrize(
    ("text", "flags", "before", "after"),
    [
        ('asm(".data; value: .incbin \\"extra\\"; .text"); extern char value;', "", "A", "B"),
        (
            'asm(".data; value: .include \\"extra\\"; .text"); extern char value;',
            "",
            ".byte 65\n",
            ".byte 66\n",
        ),
        ("char value = V;", "@extra", "-DV=65", "-DV=66"),
        ('char value = 65\n#if __has_include("extra")\n+ 1\n#endif\n;', "", None, ""),
    ],
)
def test_a_source_sees_every_file_that_it_reads(box, text, flags, before, after):
    module = source(text + "int main(void) { return value; }")[:-1] + f' "-fno-pic {flags}")'
    script = box.blueprint(PROGRAM.format(module))
    if before is not None:
        box.write("extra", before)
    box.run(script, status=65)
    box.write("extra", after)
    box.run(script, status=66)


def test_operators_around_a_lazy_library(box):
    box.run("ar", "rcs", "libf.a", "f.o")
    assert output(box, PROGRAM.format(f"main.o {lazy('g.o')} libf.a")) == "12"
    hidden = f'main.o (hide "^f$" (merge {lazy("g.o")} f.o)) other.o'
    assert "inside the specialization" in refusal(box, PROGRAM.format(hidden))
    replaced = PROGRAM.format(f"main.o (override {lazy('both.o')} f.o)")
    assert "own calls of f" in refusal(box, replaced)
    # Nothing in the library calls g.
    other_g = source("int g(void) { return 3; }")
    assert output(box, PROGRAM.format(f"main.o (override {lazy('both.o')} {other_g})")) == "3"


def test_within_makes_a_library_lazy(box):
    box.run("ar", "rcs", "libboth.a", "both.o")
    assert (
        output(box, f'(within "libboth" {lazy("it")} {PROGRAM.format("main.o libboth.a")})') == "11"
    )


def test_operators_around_a_multiplex_reach_its_programs(box):
    member = PROGRAM.format("main.o both.o")
    programs = f"(multiplex (list a {member}) (list b {member}))"
    assert output(box, programs, "b") == "11"
    assert output(box, f"(override {programs} f.o)", "b") == "12"


def test_a_multiplexed_program_finds_its_own_symbols(box):
    text = 'void* dlsym(void*, char*); void mine() {} int main() { return !dlsym(0, "mine"); }'
    member = PROGRAM.format(source(text))
    assert output(box, f"(multiplex (list a {member}) (list b {member}))", "a") == ""


def required(spec, module, operator="constrain"):
    return f'({operator} (list "require" {spec}) {module})'


def test_requirements_are_met_or_refused(box):
    box.compile(
        "int v = 3; int* p(void) { return &v; } int g(void) { return *p(); }", "fixed.o", "-fno-pic"
    )
    library = 'specialize "lib-constrained"'
    first, second = '"T" 0x10000000', '"T" 0x20000000'
    for modules, cause in (
        (required(first, "g.o") + required(second, "f.o"), "required at 0x10000000"),
        (required('"T" 0x10000123', "fixed.o", library), "not aligned"),
        (required('"avoid" 0 0x7f0000000000', "fixed.o", library), "out of range"),
    ):
        assert cause in refusal(box, PROGRAM.format(f"main.o {modules}"))
    data_only = required('"D" 0x1000000', "fixed.o", library)
    assert output(box, PROGRAM.format(f"main.o {data_only}")) == "3"
    placed = box.blueprint(required(first, PROGRAM.format("main.o both.o")))
    box.ctl("export", placed, "-o", "placed")
    assert "0x0000000010000000" in box.run("readelf", "-lW", "placed").stdout


def test_overrides_that_cannot_work_say_so(box):
    box.compile("int v = 1; int g(void) { return v; }", "libv.so")
    box.run("gcc", "main.o", box.dir / "libv.so", "-o", "stock")
    message = refusal(box, f"(override stock {source('__thread int v = 5;')})")
    assert "v is thread-local in only one" in message
    assert "neither exports nor asks for" in warnings(box, "(override stock f.o)")
    assert warnings(box, "(override stock both.o)") == ""


def test_a_lazy_library_may_call_any_operator(box):
    box.write("second.omos", "$2")
    assert output(box, PROGRAM.format(f"main.o {lazy('(second f.o both.o)')}")) == "11"


def test_a_lazy_library_keeps_each_operators_folder(box):
    box.write("parts (1)/with-f.omos", '(merge $1 (source "c" f.c "-Iinc"))')
    box.write("parts (1)/f.c", '#include <n.h>\n#include "m.h"\nint f(void) { return N + M; }')
    for folder, value in (("parts (1)", 1), (".", 100)):
        box.write(f"{folder}/inc/n.h", f"#define N {value}")
        box.write(f"{folder}/m.h", f"#define M {value}")
    library = lazy('("parts (1)/with-f" g.o)')
    assert output(box, PROGRAM.format(f"main.o {library}")) == "12"


def test_a_lazy_library_keeps_each_it_apart(box):
    for name in ("f", "g"):
        box.run("ar", "rcs", f"lib{name}.a", f"{name}.o")
    box.write("beside-f.omos", '(within "libf" (merge it $1) libf.a)')
    library = lazy('(within "libg" (beside-f it) libg.a)')
    assert output(box, PROGRAM.format(f"main.o {library}")) == "12"


@pytest.mark.parametrize("kind", ["lib-dynamic", "lib-constrained"])
def test_a_fault_in_a_library_is_an_error_at_once(box, kind):
    box.run("ar", "rcs", "twice.a", "both.o", "other.o")
    text = PROGRAM.format(f'main.o (specialize "{kind}" twice.a)')
    assert "duplicate symbol" in box.ctl("check", box.blueprint(text), status=126).stderr


def test_a_library_that_cannot_be_written_is_not_linked_into_its_client(box):
    def allow_only_small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    # Only the library holds this member, since the client does not need it.
    box.compile("char large[2 << 20] = {1};", "large.o")
    box.run("ar", "rcs", "large.a", "both.o", "large.o")
    script = box.blueprint(PROGRAM.format('main.o (specialize "lib-constrained" large.a)'))
    result = box.ctl("check", script, status=125, preexec_fn=allow_only_small_files)
    assert "File too large" in result.stderr
