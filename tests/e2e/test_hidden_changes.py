"""A launch sees a change to a file even where the file's attributes do not show it."""

import mmap
import os
import tempfile
from pathlib import Path

import daemon_rig as rig
import pytest
from daemon_rig import LENIENT, Versioned
from harness import require, skip
from probes import confinement


@pytest.fixture
def in_memory():
    with tempfile.TemporaryDirectory(dir=require("/dev/shm")) as folder:
        yield Path(folder)


def move_library(subject, folder):
    """The program still finds it, through a link."""
    moved = folder / subject.library.name
    moved.write_bytes(subject.library.read_bytes())
    subject.library.unlink()
    subject.library.symlink_to(moved)


@pytest.mark.parametrize("mapped", ["before the build", "after it"])
@pytest.mark.parametrize("place", ["disk", "tmpfs"])
def test_writes_through_a_shared_mapping(box, in_memory, place, mapped):
    subject = Versioned(box)
    if place == "tmpfs":
        move_library(subject, in_memory)
    if mapped == "after it":
        rig.await_settled(subject.library, subject.launch)
    with open(subject.library, "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
        view[:] = bytes(view)
        for number in (1, 2):
            rig.await_settled(subject.library, subject.launch)
            view[:] = subject.content(number)
            assert subject.launch() == number


@pytest.mark.parametrize("upper", ["disk", "tmpfs"])
def test_writes_through_a_shared_mapping_on_an_overlay(box, upper):
    subject = Versioned(box)
    box.write("next", subject.content(2))
    writer = """import mmap, subprocess, time
with open("lib/libversion.so", "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
    for content in (bytes(view), open("next", "rb").read()):
        view[:] = content
        time.sleep(0.6)
        subprocess.run(["omos", "./program"], check=True)"""
    box.write("writer.py", writer)
    script = f"""
        mkdir top; {"mount -t tmpfs none top" if upper == "tmpfs" else ":"}; mkdir top/upper top/work
        mount -t overlay -o lowerdir=lib,upperdir=top/upper,workdir=top/work none lib || exit 77
        python3 writer.py"""
    result = rig.in_own_mounts(box, script, status=None)
    if result.returncode == 77:
        skip(f"cannot mount an overlay: {result.stderr}")
    assert [int(line) for line in result.stdout.split()] == [0, 2]


def test_a_launch_that_must_wait_does_so_while_a_large_file_is_compared(box):
    subject = Versioned(box)
    os.truncate(subject.library, 400 << 20)
    script = box.blueprint(f'(merge {subject.program} (source "c" "int added;"))')
    rig.await_settled(subject.library, lambda: box.run(script))
    subject.library.touch()
    assert int(box.run(script, env=LENIENT).stdout) == 0
    assert box.ctl_json("stats")["builds"] == 1


def test_a_large_library_on_tmpfs_is_not_read_for_a_launch_that_can_do_without(box, in_memory):
    subject = Versioned(box, padding=8 << 20)
    move_library(subject, in_memory)
    rig.await_settled(subject.library, subject.launch)
    assert "move it to a disk" in box.ctl("wrap", subject.program, "--into", "bin").stderr
    assert subject.launch(env=LENIENT) == 0
    assert box.ctl_json("explain", subject.program)["last_launch"]["reason"] == "hidden-writes"


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("times", ["", ",ctime-from-mtime"], ids=["with ctime", "without"])
def test_a_file_system_that_caches_attributes(box, times, in_place):
    if os.geteuid() != 0 or not os.path.exists("/dev/fuse"):
        skip("this needs root and FUSE")
    subject = Versioned(box)
    box.write("back/libversion.so", subject.content(1))
    box.write("next", subject.content(2))
    replace = "cp -p next back/libversion.so" if in_place else "mv next back/libversion.so"
    script = f"""
        rm lib/*; touch -r next back/libversion.so
        {require("bindfs")} -o attr_timeout=600,entry_timeout=600{times} back lib
        trap 'omosctl stop >/dev/null; umount -l lib' EXIT
        omos ./program; sleep 0.6; omos ./program
        {replace}
        omos ./program; ./program"""
    assert [int(line) for line in rig.in_own_mounts(box, script).stdout.split()] == [1, 1, 2, 2]


@pytest.mark.parametrize("kernel", ["this", "without mount ids"])
@pytest.mark.parametrize("restart", [False, True])
def test_the_next_version_of_a_file_system_image(box, restart, kernel):
    if os.geteuid() != 0 or "squashfs" not in Path("/proc/filesystems").read_text():
        skip("this needs root and squashfs")
    subject = Versioned(box)
    for number in (1, 2):
        box.write(f"tree{number}/libversion.so", subject.content(number))
        pack = require("mksquashfs"), f"tree{number}", f"{number}.img", "-quiet", "-no-progress"
        box.run(*pack, env={"SOURCE_DATE_EPOCH": 1})
    old_kernel = "" if kernel == "this" else confinement(box, "SYS_statx", "ENOSYS")
    # One device for both, so that the two files have the same stamp.
    script = f"""
        cp 1.img disk; device=$(losetup --find --show disk)
        trap 'umount lib; losetup -d $device' EXIT
        mount -o ro $device lib; stat -c '%d %i %s %Y %Z' lib/libversion.so >stamp
        {old_kernel} omos ./program; {old_kernel} omos ./program
        {"omosctl stop >/dev/null" if restart else ""}
        umount lib; dd if=2.img of=$device status=none conv=fsync; mount -o ro $device lib
        stat -c '%d %i %s %Y %Z' lib/libversion.so | cmp - stamp
        {old_kernel} omos ./program"""
    assert [int(line) for line in rig.in_own_mounts(box, script).stdout.split()] == [1, 1, 2]
