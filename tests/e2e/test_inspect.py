"""`omosctl inspect`, against what readelf says of the same files."""

import collections
import json
import os
import re

import pytest
from harness import require
from linking import needed, readelf

LIBRARY = r"""
int puts(const char*);
int counter = 1, *pointers[] = {&counter};
__thread int per_thread;
static int one(void) { return 1; }
static void *choose(void) { return one; }
static int chosen(void) __attribute__((ifunc("choose")));
__attribute__((constructor)) static void start(void) { puts("start"); }
int work(void) { return chosen() + per_thread; }
"""
PROGRAM = "extern int counter; int work(void); int main(void) { return work() + counter; }"
KINDS = {"RELATIVE": "relative", "JUMP_SLOT": "plt", "COPY": "copy", "IRELATIVE": "ifunc"}
KINDS |= dict.fromkeys(["DTPMOD64", "DTPOFF64", "TPOFF64", "TLSDESC"], "tls")


def inspect(box, *arguments, **options):
    return box.ctl("inspect", *arguments, **options)


def summary(box, file):
    (found,) = json.loads(inspect(box, "--json", file).stdout)["files"]
    return found


def assert_counts_relocations(box, file):
    listing = readelf(box, file, "-r")
    types = re.findall(r" R_X86_64_(\w+)", listing)
    expected = collections.Counter(KINDS.get(name, "symbolic") for name in types)
    expected["relative"] += sum(map(int, re.findall(r"(\d+) offsets", listing)))
    assert collections.Counter(summary(box, file)["relocations"]) == expected


def test_a_library(box):
    flags = ["-Wl,-soname,libwork.so.1,-rpath,/a:$ORIGIN/b,--build-id=0x00ff10"]
    library = box.compile(LIBRARY, "libwork.so", *flags)
    found = summary(box, library)
    assert (found["kind"], found["interpreter"]) == ("shared library", None)
    assert (found["soname"], found["build_id"]) == ("libwork.so.1", "00ff10")
    assert (found["runpath"], found["rpath"]) == (["/a", "$ORIGIN/b"], [])
    assert found["needed"] == needed(box, library)
    assert found["symbols"]["exported"] == 4
    assert found["symbols"]["imported"] == len(box.run("nm", "-Duj", library).stdout.split())
    assert found["constructors"] == 2  # the compiler's start-up code has one too
    assert not (found["bind_now"] or found["link_relocations"] or found["debug_information"])
    assert all(found["relocations"][kind] for kind in ("ifunc", "tls", "plt", "symbolic"))
    assert_counts_relocations(box, library)
    loads = re.findall(r"LOAD .* (0x\w+) ([RWE ]{3}) 0x", readelf(box, library, "-l"))
    for name, access in {"code": "R E", "constants": "R  ", "data": "RW "}.items():
        assert found["sizes"][name] == sum(int(size, 16) for size, has in loads if has == access)

    text = inspect(box, library, library).stdout
    assert text.count(f"{library}: shared library\n") == 2
    assert re.search(r"relocations +\d+ relative, .* PLT \(lazy\), 1 IFUNC, 2 TLS\n", text)


def test_what_a_link_kept_and_strip_removes(box):
    library = box.compile(LIBRARY, "libwork.so", "-g", "-Wl,--emit-relocs,-z,now")
    kept = summary(box, library)
    assert kept["bind_now"] and kept["debug_information"] and kept["symbols"]["table"]
    listed = readelf(box, library, "-r").count(" R_X86_64_")
    assert kept["link_relocations"] == listed - sum(kept["relocations"].values()) > 0
    text = inspect(box, library).stdout
    assert "PLT (bound at start)" in text and f"yes, {kept['link_relocations']} kept" in text
    box.run("strip", library)
    bare = summary(box, library)
    assert not (bare["debug_information"] or bare["symbols"]["table"] or bare["link_relocations"])
    assert bare["relocations"] == kept["relocations"]


@pytest.mark.parametrize(
    "mode, kind",
    [
        ("-pie", "PIE"),
        ("-no-pie", "executable"),
        ("-static", "static executable"),
        ("-static-pie", "static PIE"),
    ],
)
def test_a_program(box, mode, kind):
    is_static = "static" in mode
    library = box.compile(LIBRARY, "work.o" if is_static else "libwork.so")
    program = box.compile(PROGRAM, "program", mode, library)
    found = summary(box, program)
    assert found["kind"] == kind
    assert found["interpreter"] == (None if is_static else "/lib64/ld-linux-x86-64.so.2")
    assert found["relocations"]["copy"] == (not is_static)
    assert found["constructors"] >= 1 + is_static
    assert_counts_relocations(box, program)


def test_libc_with_its_packed_relocations(box):
    libc = require("/lib/x86_64-linux-gnu/libc.so.6")
    assert summary(box, libc)["kind"] == "shared library"
    assert_counts_relocations(box, libc)


def test_an_object(box):
    file = box.compile(LIBRARY, "work.o")
    found = summary(box, file)
    assert (found["kind"], found["constructors"], found["symbols"]["exported"]) == ("object", 1, 4)
    assert found["link_relocations"] == readelf(box, file, "-r").count(" R_X86_64_")
    assert not any(found["relocations"].values())


def test_a_region(box):
    box.launch(require("true"))
    files = [path for path in box.cache.rglob("*") if path.is_file()]
    files = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    found = json.loads(inspect(box, "--json", *files).stdout)["files"]
    regions = [file for file in found if file["kind"] == "region"]
    assert regions and all(file["sizes"]["code"] and file["symbols"]["table"] for file in regions)


def test_bad_input(box):
    whole = box.compile(LIBRARY, "libwork.so").read_bytes()
    os.mkfifo(box.dir / "pipe")
    cases = [
        ("missing", 127, "No such file"),
        (".", 126, "not a regular file"),
        ("pipe", 126, "not a regular file"),
        (box.write("empty", ""), 126, "not an ELF file"),
        (box.write("script", "#!/bin/sh\n"), 126, "not an ELF file"),
        (box.write("arm", whole[:18] + b"\xb7\0" + whole[20:]), 126, "for x86-64"),
        (box.write("core", whole[:16] + b"\4\0" + whole[18:]), 126, "not an executable"),
    ]
    for size in (4, 63, 64, 200, 5000, len(whole) - 1):
        cases.append((box.write(f"cut{size}", whole[:size]), 126, "truncated"))
    for file, status, reason in cases:
        result = inspect(box, "libwork.so", file, status=status)
        assert result.stdout == "" and result.stderr.startswith(f"omosctl: {file}: ")
        assert reason in result.stderr
        failure = json.loads(inspect(box, "--json", "libwork.so", file, status=status).stdout)
        assert failure["status"] == status and reason in failure["error"]
    assert "expected FILE" in inspect(box, status=125).stderr
    with open("/dev/full", "w") as full:
        assert "cannot write" in inspect(box, "libwork.so", stdout=full, status=125).stderr


def test_odd_bytes_in_names(box):
    name = os.fsdecode(b"--\xff\x1b[2J\n")
    box.compile(LIBRARY, "libwork.so", f"-Wl,-soname={name}").rename(box.dir / name)
    (found,) = json.loads(inspect(box, "--json", "--", name).stdout)["files"]
    assert found["file"] == found["soname"] == name
    assert inspect(box, "--", name).stdout.count("\\x1b[2J\\x0a") == 2
    assert "\x1b" not in inspect(box, "--", name + "x", status=127).stderr
