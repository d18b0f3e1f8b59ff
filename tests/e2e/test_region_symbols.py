"""Regions of code are ELF files that name their functions, for profilers."""

import re
from pathlib import Path

from harness import require, skip


def functions_in_regions(box):
    files = [
        path for path in box.cache.rglob("*") if path.is_file() and "derived" not in path.parts
    ]
    return set(box.run(require("nm"), "-j", *files, status=None).stdout.split())


def test_a_stripped_library_is_named_from_its_debug_file(box):
    libc = require("/lib/x86_64-linux-gnu/libc.so.6")
    found = re.search(r"Build ID: (..)(\w+)", box.run(require("readelf"), "-n", libc).stdout)
    if not found or not Path(f"/usr/lib/debug/.build-id/{found[1]}/{found[2]}.debug").exists():
        skip("libc's debug file is not installed")
    box.launch(require("true"))
    assert {"malloc", "_int_malloc"} <= functions_in_regions(box)


def test_joined_code_names_the_functions_of_each_library(box):
    source = "static int local%d(void) { return 0; } int f%d(void) { return local%d(); }"
    libraries = [box.compile(source % (n, n, n), f"lib{n}.so", "-Wl,-q") for n in (1, 2)]
    program = box.compile("int f1(), f2(); int main() { return f1() + f2(); }", "p", *libraries)
    box.launch(program)
    assert "split" in box.ctl_json("show", program)["passes"]
    assert {"local1", "local2"} <= functions_in_regions(box)
