"""A large program's quick image, and the full one that replaces it."""

import os
import subprocess
from pathlib import Path

import daemon_rig as rig
import procfs
import pytest
from daemon_rig import LENIENT, await_age, await_builds, start_daemon, stuck_builds
from harness import quoted, require, skip, wait_until

LIBRARY = """
#include <stdio.h>
__asm__(".section .rodata; .fill 13 << 20, 1, 7; .text");
void greet(void) { puts("%s"); fflush(stdout); }
"""
PROGRAM = """
#include <stdio.h>
void greet(void);
int main(void) { do greet(); while (getchar() != EOF); }
"""


def large_program(box):
    """The program greets once, and again for each byte of its input."""
    library = box.compile(LIBRARY % "one", "liblarge.so")
    return box.compile(PROGRAM, "program", library), library


def is_quick(box):
    (image,) = box.ctl_json("ls")["images"]
    return image["quick"]


def start_greeter(box, program):
    process = box.start(box.omos, program, stdin=subprocess.PIPE)
    assert process.stdout.readline() == "one\n"
    return process


def mapped_paths(process):
    return {mapping.path for mapping in procfs.mappings(process.pid)}


def give_to_root(box, library, mode=0o755):
    if not box.user:
        skip("only root can give a file to another user")
    os.chown(library, 0, 0)
    library.chmod(mode)
    await_age(library, 0.6)


def test_a_program_in_use_is_upgraded_without_a_miss(box):
    program, _ = large_program(box)
    await_age(program, 0.6)
    assert box.same_as_native(program).stdout == "one\n"
    await_builds(box)
    assert is_quick(box)
    assert "image, quick" in box.ctl("ls").stdout
    assert box.ctl_json("status")["quick_images"] == 1

    launches = []

    def is_upgraded():
        launches.extend(box.launch(program, env=LENIENT).stdout for _ in range(10))
        return not is_quick(box)

    wait_until(is_upgraded, "the full image")
    assert is_upgraded()
    assert set(launches) == {"one\n"}
    stats = box.ctl_json("stats")
    assert (stats["hits"], stats["misses"], stats["fallbacks"]) == (len(launches), 1, 0)
    assert (stats["builds"], stats["images"]) == (1, 1)
    assert box.ctl_json("ls")["images"][0]["hits"] == len(launches)
    assert box.ctl_json("status")["quick_images"] == 0
    assert f"upgraded {program}" in box.ctl("log").stdout


@pytest.mark.parametrize("is_launched_first", [False, True])
def test_reports_are_about_the_full_image(box, is_launched_first):
    program, library = large_program(box)
    if is_launched_first:
        box.launch(program)
        assert is_quick(box)
    modules = {module["path"]: module for module in box.ctl_json("show", program)["modules"]}
    assert modules[str(library)]["counts"]["calls_direct"] >= 2
    assert not is_quick(box)
    assert box.ctl_json("stats")["builds"] == 1


def test_a_later_daemon_upgrades(box):
    program, _ = large_program(box)
    box.launch(program)
    box.ctl("stop")
    assert is_quick(box)
    box.launch(program)
    await_builds(box)
    assert not is_quick(box)


def test_a_private_daemon_leaves_the_full_image(box):
    program, _ = large_program(box)
    job = "sh", "-c", '"$0"; "$0"', program
    assert box.ctl("run", "--children", "--private", *job, env=LENIENT).stdout == "one\n" * 2
    images = {image["file"]: image for image in box.ctl_json("ls")["images"]}
    assert not images[str(program)]["quick"]


@pytest.mark.parametrize(
    "blueprint, expected",
    [
        ("/usr/bin/true", False),
        ('(specialize "split" {})', False),
        ('(specialize "no-hugepages" {})', True),
        ('(merge {} (source "c" "int extra;"))', True),
    ],
)
def test_which_blueprints_get_a_quick_image(box, blueprint, expected):
    program, _ = large_program(box)
    box.run(box.blueprint(blueprint.format(quoted(program))))
    assert is_quick(box) == expected


def test_run_with_a_blueprint_does_not_wait_for_the_full_image(box):
    program, _ = large_program(box)
    box.ctl("run", "--with", "count-allocations", program)
    assert "(a quick image)" in box.ctl("log").stdout


def test_a_quick_build_keeps_the_normal_priority(box):
    program, _ = large_program(box)
    pid = start_daemon(box)
    with stuck_builds(box):
        box.launch(program, env=LENIENT)
        (worker,) = wait_until(lambda: rig.worker_pids(pid), "the worker")
        wait_until(
            lambda: f" {worker} " in Path("/proc/locks").read_text(), "it to reach the placer"
        )
        assert os.sched_getscheduler(worker) == os.SCHED_OTHER
    await_builds(box)
    assert is_quick(box)


@pytest.mark.parametrize("owner", ["the user", "root, but writable"])
def test_a_library_that_the_user_can_write_is_copied(user_box, owner):
    box = user_box
    program, library = large_program(box)
    newer = box.compile(LIBRARY % "two", "libnewer.so")
    if owner != "the user":
        give_to_root(box, library, 0o777)
    await_age(library, 0.6)
    running = start_greeter(box, program)
    assert is_quick(box)
    assert not mapped_paths(running) & {str(library), str(program)}
    library.write_bytes(newer.read_bytes())
    assert running.communicate("x") == ("one\n", "")
    assert box.launch(program).stdout == "two\n"


def test_another_users_library_is_mapped_and_stays_fresh(user_box):
    box = user_box
    program, library = large_program(box)
    newer = box.compile(LIBRARY % "two", "libnewer.so")
    give_to_root(box, library)
    running = start_greeter(box, program)
    assert mapped_paths(running) & {str(library), str(program)} == {str(library)}
    assert box.ctl_json("ls")["images"][0]["bytes"] < library.stat().st_size
    newer.replace(library)
    assert running.communicate("x") == ("one\n", "")
    assert box.launch(program).stdout == "two\n"


def test_an_input_that_was_not_hashed_is_stale_with_its_stamp(box):
    program, library = large_program(box)
    await_age(library, 0.6)
    box.launch(program)
    before = library.stat()
    library.write_bytes(library.read_bytes().replace(b"one\0", b"two\0"))
    os.utime(library, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert box.launch(program).stdout == "two\n"


def test_a_stock_program_runs_from_both_tiers(box):
    clang = require("clang-14")
    arguments = "-O2", "-S", "-o", "-", box.write("f.c", "int f(int x) { return x / 7; }\n")
    box.same_as_native(clang, *arguments)
    assert is_quick(box)
    box.ctl("build", clang)
    assert not is_quick(box)
    box.same_as_native(clang, *arguments)
