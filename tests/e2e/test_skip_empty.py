"""The skip-empty pass leaves out only those constructors and destructors that do nothing."""

import subprocess

import pytest
from harness import wait_until, with_fixed_addresses
from procfs import is_waiting_on_pipe

MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
void use(void);
static void leave(void) { puts("program's handler"); }
int main(int count, char** words) { atexit(leave); if (count > 1) use(); getchar(); }
"""
IDLE = "void use(void) {}"


def program_with(box, library, *flags, main=MAIN):
    file = box.compile("#include <stdio.h>\n#include <stdlib.h>\n" + library, "libone.so", *flags)
    last = box.compile(
        '#include <stdio.h>\n__attribute__((destructor)) void last(void) { puts("last"); }',
        "liblast.so",
    )
    return box.compile(main, "program", "-rdynamic", "-Wl,--no-as-needed", file, last)


def skipped(box, file):
    modules = box.ctl_json("show", file)["modules"]
    library = next(module for module in modules if module["path"].endswith("libone.so"))
    return library["counts"].get("routines_skipped", 0)


@pytest.mark.parametrize("switch, touched", [("no-hugepages", False), ("no-skip-empty", True)])
def test_a_library_that_is_never_called_is_never_touched(box, switch, touched):
    program = with_fixed_addresses(program_with(box, IDLE))
    script = box.blueprint(f'(specialize "{switch}" {program})')
    image = box.ctl_json("show", script)
    data = [m for m in image["mappings"] if "libone" in m["module"] and m["protection"] == "rw-"]
    library = next(m for m in image["modules"] if "libone" in m["path"])
    process = box.start(script, stdin=subprocess.PIPE)
    wait_until(lambda: is_waiting_on_pipe(process.pid))
    with open(f"/proc/{process.pid}/pagemap", "rb") as pagemap:
        pagemap.seek(library["start"] // 4096 * 8)
        entries = pagemap.read((data[0]["end"] - library["start"]) // 4096 * 8)
    assert any(flags & 0x80 for flags in entries[7::8]) == touched
    assert skipped(box, script) == (0 if touched else 4)


@pytest.mark.parametrize(
    "library, count, output",
    [
        ('__attribute__((constructor)) void f(void) { puts("ran"); }' + IDLE, 3, "ran\n"),
        ('__attribute__((destructor)) void f(void) { puts("ran"); }' + IDLE, 3, "ran\n"),
        ('static void f(void) { puts("ran"); } void use(void) { atexit(f); }', 3, "ran\n"),
        (
            'static void f(void) { puts("ran"); }'
            "__attribute__((constructor)) void g(void) { atexit(f); }" + IDLE,
            2,
            "ran\nlast\n",
        ),
        (
            'void f(void) { puts("ran"); } asm(".section .init; call f@PLT; .text");' + IDLE,
            3,
            "ran",
        ),
        (
            'void f(void) { puts("ran"); } asm(".section .fini; call f@PLT; .text");' + IDLE,
            3,
            "ran",
        ),
    ],
    ids=["constructor", "destructor", "late handler", "early handler", ".init", ".fini"],
)
def test_routines_with_an_effect_run_in_order(box, library, count, output):
    program = program_with(box, library)
    assert output in box.same_as_native(program, "use").stdout
    assert skipped(box, program) == count


@pytest.mark.parametrize("function", ["__gmon_start__(void)", "__cxa_finalize(void* handle)"])
def test_start_files_still_call_what_the_program_defines(box, function):
    program = program_with(box, IDLE, main=MAIN + f'void {function} {{ puts("called"); }}')
    assert box.same_as_native(program).stdout.count("called") >= 3
    assert skipped(box, program) == 3
