"""The cache is never stale, stays within its budgets, and can be looked after."""

import os
import shutil
import threading
from pathlib import Path

import daemon_rig as rig
import procfs
import pytest
from daemon_rig import Versioned, cached_files, start_daemon
from harness import require, skip, wait_until, with_fixed_addresses


def builds(box):
    return box.ctl_json("stats")["this_daemon"]["builds"]


@pytest.mark.parametrize("in_place", [False, True])
def test_the_next_launch_sees_a_replaced_library(box, in_place):
    subject = Versioned(box)
    running = subject.hold()
    for number in range(1, 5):
        subject.replace(number, in_place)
        assert subject.launch() == number
    assert running() == 0
    assert len(cached_files(box)) == 1


def test_no_launch_sees_an_old_library_while_replacements_keep_coming(box):
    subject = Versioned(box)
    finished, seen = 0, []
    launched = threading.Event()

    def launch_repeatedly():
        while finished < 12:
            floor = finished
            seen.append((floor, box.launch(subject.program, status=None)))
            launched.set()

    launchers = [threading.Thread(target=launch_repeatedly) for _ in range(3)]
    for launcher in launchers:
        launcher.start()
    for number in range(1, 13):
        subject.replace(number)
        finished = number
        launched.clear()
        launched.wait(0.02 * (number % 4) ** 2)  # some land in a build, some between builds
    for launcher in launchers:
        launcher.join()
    assert seen
    for floor, result in seen:
        assert result.returncode == 0, result.stderr
        assert int(result.stdout) >= floor


def test_explain_names_a_library_that_appeared_earlier_on_the_path(box):
    start_daemon(box, rebuild_on_change="no")
    subject = Versioned(box)
    subject.launch()
    (box.dir / "earlier").mkdir()
    earlier = box.write("earlier/libversion.so", subject.content(7))
    explanation = box.ctl_json("explain", subject.program)
    assert explanation["state"] == "stale"
    assert str(earlier).startswith(explanation["changed_input"])
    assert subject.launch() == 7
    assert box.ctl_json("explain", subject.program)["last_launch"]["reason"] == "stale"


def test_only_a_relative_search_path_gives_each_folder_an_image(box):
    subject = Versioned(box)
    for number in (1, 2):
        box.write(f"{number}/libversion.so", subject.content(number))
    for number in (1, 2, 1, 2):
        assert subject.launch(cwd=box.dir / str(number), env={"LD_LIBRARY_PATH": "."}) == number
        assert subject.launch(cwd=box.dir / str(number)) == 0
    assert builds(box) == 3


def test_new_capabilities_are_a_change(box):
    program = box.write("program", Path("/usr/bin/true").read_bytes(), 0o755)
    box.launch(program)
    if box.run(require("setcap"), "cap_net_raw+p", program, status=None).returncode != 0:
        skip("cannot set file capabilities")
    assert box.launch(program, status=None).returncode != 0
    assert box.ctl_json("explain", program)["reason"] == "privileged"


def test_an_upgrade_is_followed_by_a_rebuild(box):
    subject = Versioned(box)
    subject.launch()
    for number in (1, 2):
        subject.replace(number)
        wait_until(lambda number=number: builds(box) == number + 1, "the rebuild")
    assert subject.launch() == 2
    assert box.ctl_json("stats")["hits"] == 1


def test_a_restored_cache_hits_and_knows_the_new_inodes(box):
    library = box.compile("int value = 1;", "files/libvalue.so")
    program = box.compile(
        """#include <dlfcn.h>
        extern int value;
        int main(int count, char **words) { return value != 1 || !dlopen(words[1], RTLD_NOW | RTLD_NOLOAD); }""",
        "files/program",
        library,
    )
    alias = box.dir / "alias.so"  # under another name, ld.so knows the library only by its inode
    alias.symlink_to(library)
    box.launch(program, alias)
    box.ctl("stop")
    for folder in (box.cache, program.parent):
        archive = folder.rename(f"{folder}.archive")
        shutil.copytree(archive, folder, copy_function=shutil.copy)
    for _ in range(2):
        box.launch(program, alias)
        assert builds(box) == 0
        box.ctl("stop")


def test_the_disk_budget_evicts_the_least_recently_used_but_no_pinned_image(box):
    config = box.write(box.home / ".config/omos/config", "")
    programs = {name: box.write(name, Path("/usr/bin/true").read_bytes(), 0o755) for name in "abcd"}
    for name in "abcdb":
        box.launch(programs[name])
    box.ctl("pin", programs["a"])
    config.write_text(f"disk-budget = {box.ctl_json('stats')['disk_bytes'] - 1}\n")
    assert cached_files(box) == ["a", "b", "d"]
    stats = box.ctl_json("stats")
    assert stats["disk_bytes"] <= stats["disk_budget"]

    box.ctl("stop")
    shutil.rmtree(box.cache)
    config.write_text("disk-budget = 1\n")
    for name in "abc":
        box.launch(programs[name])
    assert cached_files(box) == ["a", "c"]


def test_eviction_does_not_harm_a_running_program(box):
    subject = Versioned(box)
    running = subject.hold()
    assert box.ctl_json("evict", subject.program)["evicted"] == 1
    assert rig.region_files(box) == []
    assert running() == 0


def test_gc_takes_stale_images_and_stray_regions(box):
    start_daemon(box, rebuild_on_change="no")
    subject = Versioned(box)
    subject.launch()
    box.launch("/usr/bin/true")
    subject.replace(1)
    stray = box.write(box.cache / "regions" / ("0" * 64), "stray")
    assert box.ctl_json("gc")["evicted"] == 1
    assert cached_files(box) == ["true"]
    assert not stray.exists()


def test_verify_finds_a_damaged_region(box):
    box.launch("/usr/bin/true")
    assert box.ctl_json("verify")["damaged"] == []
    region = rig.region_files(box)[-1]
    region.chmod(0o600)
    with open(region, "r+b") as file:
        file.write(b"damage")
    report = box.ctl_json("verify", status=None)
    assert [damage["path"] for damage in report["damaged"]] == [str(region)]
    assert cached_files(box) == []


def test_fixed_addresses_are_drawn_again_on_request_and_with_age(box):
    source = '#include <stdio.h>\nint main() { printf("%p", (void *)printf); }'
    program = box.compile(source, "program", "-fPIE", "-pie")
    fixed = box.blueprint(with_fixed_addresses(program))
    box.launch(program)
    first = box.run(fixed).stdout
    assert box.run(fixed).stdout == first
    assert box.ctl_json("rerandomize")["evicted"] == 1
    second = box.run(fixed).stdout
    assert second != first
    config = box.write(box.home / ".config/omos/config", "rerandomize-after = 1s")
    wait_until(lambda: box.ctl_json("stats")["images"] == 1, "the fixed image to expire")
    config.unlink()
    assert [image["file"] for image in box.ctl_json("ls")["images"]] == [str(program)]
    assert box.run(fixed).stdout not in (first, second)


def test_two_daemons_share_a_cache(box):
    subject = Versioned(box)
    other = {"OMOS_SOCKET": box.socket.with_name("other")}
    subject.launch()
    assert subject.launch(env=other) == 0
    assert box.ctl_json("stats", env=other)["this_daemon"]["builds"] == 0
    subject.replace(1)
    assert (subject.launch(env=other), subject.launch()) == (1, 1)


def test_huge_pages_for_an_ordinary_user_also_from_a_restored_cache(user_box):
    box = user_box
    subject = Versioned(box)
    for _ in range(2):
        running = subject.hold()
        if box.ctl_json("status")["huge_pages"] == "none":
            skip("this kernel gives no huge pages")
        if box.ctl_json("show", subject.program)["cache"]["huge_page_bytes"] == 0:
            skip("no huge page is free")
        assert sum(mapping.huge_kib for mapping in procfs.mappings(running.pid)) >= 2048
        box.ctl("stop")
        os.rename(box.cache, archive := box.dir / f"archive-{running.pid}")
        box.run("sh", "-c", 'tar -C "$0" -c . | (mkdir "$1" && tar -C "$1" -x)', archive, box.cache)


def test_a_damaged_list_of_pins_is_reported_and_stops_no_launch(box):
    pins = box.write(box.home / ".config/omos/pins.json", "[" * 5000)
    box.launch("/usr/bin/true")
    assert str(pins) in box.ctl("pin", "/usr/bin/true", status=125).stderr
    assert pins.read_text() == "[" * 5000


def test_an_edited_header_is_seen_and_gc_keeps_what_the_new_image_uses(box):
    program = box.compile("#include <unistd.h>\nint main() { return getppid(); }")
    box.write("fake.c", '#include "value.h"\nint getppid(void) { return VALUE; }\n')
    script = box.blueprint(f'(override {program} (source "c" fake.c))')
    for value in (3, 4):
        box.write("value.h", f"#define VALUE {value}\n")
        box.run(script, status=value)
    derived = box.cache / "state/derived"
    before = set(derived.rglob("*"))
    box.ctl("stop")
    box.ctl("start")
    wait_until(lambda: box.ctl("gc") and set(derived.rglob("*")) < before, "gc to take a file")
    assert any(path.is_file() for path in derived.rglob("*"))
    box.run(script, status=4)
    assert builds(box) == 0
