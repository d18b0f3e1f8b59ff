"""Files whose program headers and dynamic tables patchelf has moved."""

import pytest
from harness import require
from test_operators import output, source

MAIN = """#define _GNU_SOURCE
#include <link.h>
#include <stdio.h>
#include <sys/auxv.h>
int answer(void);
extern __thread int per_thread;
static int has_own_headers(struct dl_phdr_info* module, size_t size, void* unused) {
  return module->dlpi_phdr == (void*)getauxval(AT_PHDR) ? 'y' : 'n';
}
int main(void) { printf("%d %d %c", answer(), per_thread, dl_iterate_phdr(has_own_headers, 0)); }
"""


@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_patched_files_run_from_an_image(shared_box, kind):
    box, patchelf = shared_box, require("patchelf")
    library = box.compile("int answer(void) { return 1; } __thread int per_thread = 2;", "libp.so")
    box.compile("int added;", "libadded.so")
    program = box.compile(MAIN, "program", kind, "-L.", "-lp")
    for file in (library, program):
        box.run(patchelf, "--set-rpath", f"/{'x' * 200}:" * 40 + "$ORIGIN", file)
        box.run(patchelf, "--add-needed", "libadded.so", file)
    box.run(patchelf, "--set-interpreter", "/lib64/../lib64/ld-linux-x86-64.so.2", program)

    assert box.same_as_native(program).stdout == "1 2 y"
    assert box.ctl("run", "--fastest", program).stdout == "1 2 y"
    other = source("int answer(void) { return 3; }")
    assert output(box, f'(interpose "^answer$" {other} program)') == "3 2 y"
