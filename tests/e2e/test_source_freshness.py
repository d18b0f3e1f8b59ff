"""A `source` is compiled again when anything that decides its object has changed."""

import pytest
from harness import quoted, require
from test_operators import PROGRAM

MAIN = "\nint main(void) { return VALUE; }\n"


@pytest.fixture
def box(shared_box):
    return shared_box


@pytest.mark.parametrize(
    ("text", "flags", "rival"),
    [
        ("#include <v.h>", "-Iearly -Ilate", "early/v.h"),
        ("#include <v.h>", "-Iabsent/yet -Ilate", "absent/yet/v.h"),
        ("#include <v.h>", "-idirafter early -idirafter late", "early/v.h"),
        ("#include <v.h>", "--include-directory=early --include-directory=late", "early/v.h"),
        ("#include <v.h>", "@flags", "early/v.h"),
        ("#include <v.h>", "--sysroot=root", "root/usr/local/include/v.h"),
        ("#include <user.h>", "-Ilate -Iearly", "early/v.h"),
        ('#define NAME "v.h"\n#include NAME', "-Ilate", "v.h"),
        ("", "-Ilate -include v.h", "v.h"),
        ('#include "stdio.h"\n#ifndef VALUE\n#define VALUE 1\n#endif', "", "stdio.h"),
    ],
)
def test_a_header_that_appears_earlier_on_the_path(box, text, flags, rival):
    for folder in ("late", "root/usr/include"):
        box.write(f"{folder}/v.h", "#define VALUE 1")
    box.write("early/user.h", '#include "v.h"')
    box.write("flags", "-Iearly -Ilate")
    box.write("main.c", text + MAIN)
    script = box.blueprint(PROGRAM.format(f'(source "c" main.c "{flags}")'))
    box.run(script, status=1)
    box.write(rival, "#define VALUE 2")
    box.run(script, status=2)


def test_an_upgraded_back_end(box):
    real = box.run("gcc", "-print-prog-name=cc1").stdout.strip()
    script = box.blueprint(PROGRAM.format(f'(source "c" {quoted(MAIN)} "-B{box.dir}/gcc/")'))
    for value in (1, 2):
        box.write("gcc/cc1", f'#!/bin/sh\nexec {real} -DVALUE={value} "$@"\n', 0o755)
        box.run(script, status=value)


def test_incbin_under_clang(box):
    require("clang-14")
    box.write(
        "data.ll",
        'target triple = "x86_64-pc-linux-gnu"\n'
        'module asm ".data; .globl value; value: .incbin \\22bytes\\22; .text"\n',
    )
    box.write("main.c", "extern char value;\n#define VALUE value" + MAIN)
    script = box.blueprint(PROGRAM.format('(source "c" main.c) (source "llvm" data.ll)'))
    for letter in "AB":
        box.write("bytes", letter)
        box.run(script, status=ord(letter))
