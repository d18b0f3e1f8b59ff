"""Blueprints whose cost would double at every level are refused, and large ones are cheap."""

import resource

import pytest
from harness import tracer
from test_operators import PROGRAM, source


def nested(template, depth, innermost):
    """`template` around itself, with {m} as the operand and {n} as the level."""
    for level in range(depth):
        innermost = template.format(m=innermost, n=level)
    return innermost


def within_half_a_gibibyte():
    resource.setrlimit(resource.RLIMIT_DATA, (512 << 20, 512 << 20))


def check(box, text, status):
    limit = None if "ASAN_OPTIONS" in box.env else within_half_a_gibibyte
    return box.ctl("check", box.write("p.omos", text), status=status, preexec_fn=limit).stderr


STUB = r'".globl \\0\\0; .type \\0\\0, @function; \\0\\0: ret"'


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (r'(rename "^f.*" "\\0\\0" {m})', "16 KiB longer"),
        (r'(rename-defs "^f.*" "\\0\\0" {m})', "16 KiB longer"),
        (r'(rename-refs "^f.*" "\\0\\0" {m})', "16 KiB longer"),
        (r'(copy-as "^f.*" "\\0\\0" {m})', "16 KiB longer"),
        (r'(copy-as "^f.*" "\\0_{n}" {m})', "32 new names"),
        (f'(stubs "^f" {STUB} {{m}})', "64 KiB"),
        ("(let ((x {m})) (override x x))", "a million nodes"),
        ('(specialize "lib-constrained" (hide "^g" (merge {m})))', "1000 times"),
        ('(within "^lib" {m} (merge /lib/libc /lib/libm))', "1000 times"),
    ],
)
def test_what_doubles_at_every_level_is_refused(box, template, words):
    box.compile("int f(void) { return 0; } int main(void) {}", "f.o", "-fPIC")
    assert words in check(box, nested(template, 40, "f.o"), 126)


def test_an_operand_is_not_evaluated_thousands_of_times(box):
    assert "is used more than" in check(
        box, nested('(let ((x (hide "a" {m}))) (merge x x))', 15, "/lib/libc"), 126
    )
    for level in range(40):
        box.write(f"{level}.omos", f"(merge {level + 1}.omos {level + 1}.omos)")
    box.write("40.omos", "/lib/libc")
    assert "is used more than" in check(box, "0.omos", 126)


def test_one_replacement_cannot_fill_the_memory(box):
    box.compile("int f" + "x" * 20_000 + ";", "f.o")
    assert "16 KiB longer" in check(box, '(rename ".*" "' + r"\\0" * 100_000 + '" f.o)', 126)


def test_long_chains_and_long_names_below_the_limits_work(box):
    box.compile("int f(void) { return 7; }", "f.o")
    name = "g" * 16_000
    copies = nested('(freeze "^f$" (copy-as "^f$" "f{n}" {m}))', 400, "f.o")
    main = source(f"int f399(), {name}(); int main() {{ return f399() + {name}(); }}")
    box.run(box.blueprint(PROGRAM.format(f'{main} (rename "^f0$" "{name}" {copies})')), status=14)


def test_check_reads_a_multiplex_once(box):
    def system_calls(count):
        programs = " ".join(f"(list p{n} /usr/bin/echo)" for n in range(count))
        blueprint = box.write("many.omos", f"(multiplex {programs})")
        box.run(*tracer("-f", "-o", "calls"), box.omosctl, "check", blueprint)
        return len((box.dir / "calls").read_text().splitlines())

    assert system_calls(200) < 10 * system_calls(20)


def test_linker_scripts_and_response_files_that_double_are_refused(box):
    box.compile("", "empty.o")
    for level in range(12):
        box.write(f"script{level}", "INPUT(" + f"script{level + 1} " * 8 + ")")
        box.write(f"words{level}", f"@words{level + 1} " * 8)
    box.write("script12", "INPUT(empty.o)")
    box.write("words12", "empty.o")
    assert "100,000 files" in box.run(box.ld, "script0", status=1).stderr
    assert "10,000 times" in box.run(box.ld, "@words0", status=1).stderr
