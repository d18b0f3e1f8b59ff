"""What users stored with OMOS 0.1.0 works unchanged.

That version wrote the files in released/, all but `config`, which follows its manual. Never write
them again with a later one. @PREFIX@ and @FOLDER@ stand where it put absolute paths.
"""

import re
import struct
from pathlib import Path

import pytest

RELEASED = Path(__file__).with_name("released")
GREETER = """#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) { free(malloc(1)); puts(argv[1]); puts(argv[0]); return 3; }"""


def with_paths(box, content):
    return content.replace(b"@PREFIX@", bytes(box.prefix)).replace(b"@FOLDER@", bytes(box.dir))


def sample(box, name):
    return with_paths(box, (RELEASED / name).read_bytes())


def wrapper(box, kind, elf):
    """Puts a wrapper for a new program at bin/program."""
    box.compile(GREETER, "program", "-fno-builtin")
    content = sample(box, f"{kind}.wrapper")
    if elf:
        loader, blueprint = content.removeprefix(b"#!").split(b"\n", 1)
        footer = struct.pack("<IIQ8s", len(loader), len(blueprint), 1, b"OMOSLNCH")
        content = (RELEASED / "launcher").read_bytes() + loader + blueprint + footer
    return box.write("bin/program", content, 0o755)


@pytest.mark.parametrize("elf", [False, True], ids=["script", "launcher"])
@pytest.mark.parametrize("kind", ["plain", "fastest", "with", "call"])
def test_a_wrapper_runs_its_program_from_an_image(box, kind, elf):
    file = wrapper(box, kind, elf)
    result = box.run(file, "hello", status=3)
    assert result.stdout == f"hello\n{box.dir}/program\n"
    assert box.ctl_json("stats")["builds"] == 1
    assert result.stderr.count("puts") == (2 if kind == "call" else 0)
    assert len(list(box.dir.glob("allocations.*.txt"))) == (kind == "with")
    assert ("preinit" in str(box.ctl_json("show", file)["passes"])) == (kind == "fastest")


@pytest.mark.parametrize("elf", [False, True], ids=["script", "launcher"])
def test_unwrap_removes_an_unedited_wrapper(box, elf):
    file = wrapper(box, "plain", elf)
    box.ctl("unwrap", "--into", "bin")
    assert not file.exists()


@pytest.mark.parametrize("elf", [False, True], ids=["script", "launcher"])
def test_wrap_replaces_an_unedited_wrapper(box, elf):
    file = wrapper(box, "plain", elf)
    other = box.compile("int main() { return 4; }", "other/program")
    box.ctl("wrap", other, "--into", "bin")
    box.run(file, status=4)


def test_an_exported_program_fetches_its_library(box):
    """The program exits with twice(21). Each path in it is a C string with room behind it."""

    def fill(string):
        text = with_paths(box, string[0].rstrip(b"\0"))
        assert len(text) < len(string[0]), "the test's paths are too long for the sample"
        return text.ljust(len(string[0]), b"\0")

    content = re.sub(rb"@(PREFIX|FOLDER)@[^\0]*\0+", fill, (RELEASED / "exported").read_bytes())
    box.compile("int twice(int n) { return 2 * n; }", "twice.o", "-fPIC")
    box.run(box.write("exported", content, 0o755), status=42)


def test_every_setting_keeps_its_meaning(box):
    box.write(box.home / ".config/omos/config", sample(box, "config"))
    box.ctl("start")
    config = box.ctl_json("config")
    expected = {
        "disk-budget": 2 << 30,
        "memory-budget": 256 << 20,
        "rerandomize-after": 7 * 86400,
        "idle-exit": 0,
        "build-time-limit": 90,
        "build-memory-limit": 1 << 40,
        "max-builds": 2,
        "max-connections": 100,
        "job-threshold": 3,
        "log-size": 64 << 10,
        "rebuild-on-change": 0,
    }
    values = {setting["name"]: setting["value"] for setting in config["settings"]}
    assert {name: values[name] for name in expected} == expected
    assert config["problems"] == []


def test_pins_hold_and_outlast_a_change_of_others(box):
    box.write(box.home / ".config/omos/pins.json", sample(box, "pins.json"))
    pinned, other = (box.compile("int main() {}", name) for name in ("program", "other"))
    box.ctl("build", pinned, other)
    box.ctl("pin", other)
    box.ctl("unpin", other)
    images = box.ctl_json("ls")["images"]
    assert {Path(image["file"]): image["pinned"] for image in images} == {
        pinned: True,
        other: False,
    }


def test_a_record_orders_the_routines(box):
    source = """int never(void) { return 1; }
        int often(void) { return 3; }
        static int helper(void) { return 2; }
        int main(void) { return helper() + often() + often() - 8; }"""
    box.compile(source, "app.o", "-ffunction-sections")
    box.write("app.record", sample(box, "app.record"))
    reordered = '(specialize "reorder" (list "record" "app.record") app.o)'
    script = box.blueprint(f"(merge /lib/crt0.o {reordered} /lib/libc)")
    box.run(script)
    box.ctl("export", script, "-o", "out")
    names = re.findall(r" (never|often|helper|main)$", box.run("nm", "-n", "out").stdout, re.M)
    assert names == ["main", "helper", "often", "never"]
