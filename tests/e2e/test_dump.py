"""omosctl dump, which writes an image after each pass, and omosctl's way to inspect."""

import json
from pathlib import Path

import pytest

CALLER = "int work(void);\nint main() { return work(); }"


@pytest.fixture
def program(box):
    box.compile("int work(void) { return 0; }", "lib/libwork.so")
    box.env["LD_LIBRARY_PATH"] = str(box.dir / "lib")
    return box.compile(CALLER, "program", "-Llib", "-lwork")


def dump(box, *arguments):
    """The text of each step, by its file's name."""
    return {Path(f).name: Path(f).read_text() for f in box.ctl_json("dump", *arguments)["files"]}


def step(steps, name):
    (text,) = (text for file, text in steps.items() if file[3:] == f"{name}.txt")
    return text


def test_each_step_is_a_file_and_no_daemon_or_cache_is_needed(box, program):
    printed = box.ctl("dump", program, "deep/steps").stdout.splitlines()
    assert printed == sorted(str(path) for path in (box.dir / "deep/steps").iterdir())
    assert Path(printed[0]).name == "00-files.txt"
    assert f"module {box.dir}/lib/libwork.so\n" in Path(printed[0]).read_text()
    assert "\nmapping " in Path(printed[-1]).read_text()
    assert not box.daemon_pids()
    assert not box.cache.exists()


def test_a_step_shows_what_its_pass_changed(box, program):
    assert "\ncode program+" in step(dump(box, program, "on"), "direct-calls")
    switch = '(specialize "no-direct-calls")'
    assert "\ncode " not in step(dump(box, "--with", switch, program, "off"), "direct-calls")


def test_two_dumps_of_one_program_are_equal(box, program):
    assert dump(box, program, "one") == dump(box, program, "two")


def test_only_the_file_is_sought_on_path(box):
    assert "/true\n" in step(dump(box, "--", "true", "ls"), "files")
    assert (box.dir / "ls/00-files.txt").exists()
    box.ctl("dump", "--", "true", "-steps")
    assert (box.dir / "-steps/00-files.txt").exists()


def test_failures_name_their_cause(box, program):
    assert "expected FILE FOLDER" in box.ctl("dump", program, status=125).stderr
    assert "absent" in box.ctl_json("dump", "./absent", "steps", status=127)["error"]
    taken = box.write("taken", "text")
    assert str(taken) in box.ctl("dump", program, taken, status=125).stderr
    assert taken.read_text() == "text"
    unloadable = box.ctl("dump", program, "steps", env={"LD_LIBRARY_PATH": None}, status=126)
    assert "libwork.so" in unloadable.stderr


def test_inspect_takes_files_and_programs_on_path(box, program):
    files = json.loads(box.ctl("inspect", "program", "true", "--json").stdout)["files"]
    assert [Path(file["file"]).name for file in files] == ["program", "true"]
    assert "libwork.so" in files[0]["needed"]
    assert "libwork.so" in box.ctl("inspect", program).stdout
    assert "absent" in box.ctl("inspect", "absent", status=127).stderr
    assert not box.daemon_pids()
