"""The daemon deletes and replaces only what it made, and shares its files with other daemons."""

import contextlib
import json
import os
import socket
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import daemon_rig as rig
from harness import require, skip, wait_until

TRUE = "/usr/bin/true"


def tidy_up_thoroughly(box):
    box.launch(TRUE)
    for command in (["gc"], ["evict", "--all"], ["verify"], ["rerandomize"], ["stop"]):
        box.ctl(*command)


def plant(box, names):
    files = [box.write(box.cache / name, "precious") for name in names]
    rig.await_age(files[-1].parent, 1.1)  # a young work folder would be spared anyway
    return files


def test_a_cache_folder_that_is_in_use(box):
    names = "index.sqlite", f"regions/{'0' * 64}", f"state/derived/{'0' * 64}", "state/placement"
    files = plant(box, [*names, f"{box.socket}.spare-cache/a.txt", "work/omos-notes/a.txt"])
    tidy_up_thoroughly(box)
    assert [file.read_text() for file in files] == ["precious"] * len(files)
    box.launch(TRUE)
    assert box.ctl_json("status")["cache"] == str(box.cache / "omos-cache")


def test_files_that_are_put_into_the_cache(box):
    box.launch(TRUE)
    names = (
        "notes",
        "regions/notes",
        "state/derived/notes",
        "state/derived/a/b",
        "work/omos-backup/a",
    )
    files = plant(box, names)
    tidy_up_thoroughly(box)
    assert [file.read_text() for file in files] == ["precious"] * len(files)
    box.launch(TRUE)
    assert box.ctl_json("status")["cache"] == str(box.cache)


def test_a_cache_without_its_marker_is_still_used(box):
    box.launch(TRUE)
    box.ctl("stop")
    (box.cache / "omos-cache.tag").unlink()
    box.launch(TRUE)
    assert box.ctl_json("stats")["this_daemon"]["builds"] == 0


def test_another_programs_socket_is_left_alone(box):
    with socket.socket(socket.AF_UNIX) as theirs:
        theirs.bind(str(box.socket))
        theirs.listen()
        before = box.socket.stat().st_ino
        assert "another program's socket" in box.run(box.omosd, status=125).stderr
        assert box.socket.stat().st_ino == before


def test_links_that_a_service_manager_left_are_replaced(box):
    for suffix in ("", ".ctl"):
        Path(f"{box.socket}{suffix}").symlink_to(box.dir / f"activated{suffix}")
    box.launch(TRUE)
    assert box.ctl_json("stats")["builds"] == 1


def test_gc_takes_the_generated_blueprints_that_no_image_uses(box):
    for program in ("true", "false"):
        box.ctl("run", "--fastest", program, status=None)
    folder = Path(f"{box.socket}.with")
    (used,), (unused,) = folder.glob("true-*"), folder.glob("false-*")
    mine = box.write(folder / "mine.omos", TRUE)
    box.ctl("evict", unused)
    box.ctl("gc")
    assert set(folder.iterdir()) == {used, mine}
    box.ctl("run", "--fastest", "false", status=1)


def test_gc_does_not_end_a_job(box):
    command = "run", "--follow", "--with", "(fake-time 1000000000)", "sh", "-c"
    for _ in range(2):
        job = box.start(box.omosctl, *command, "echo; read _; date -u +%Y", stdin=subprocess.PIPE)
        job.stdout.readline()
        box.ctl("evict", "--all")
        box.ctl("gc")
        assert job.communicate("\n") == ("2001\n", "")
        (blueprint,) = Path(f"{box.socket}.with").glob("follow-*")
        os.utime(blueprint, (0, 0))  # the next job uses it again, long afterwards
    box.ctl("evict", "--all")
    box.ctl("gc")
    assert not blueprint.exists()


def test_pins_survive_two_daemons_and_a_link(box):
    real = box.write("dotfiles/pins.json", "[]", 0o644)
    link = box.write(box.home / ".config/omos/config", "").with_name("pins.json")
    link.symlink_to(real)
    files = [str(box.write(f"programs/{number}", "", 0o755)) for number in range(120)]

    def pin(side):
        for file in files[side::2]:
            box.ctl("pin", file, env={"OMOS_SOCKET": f"{box.socket}{side}"})

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(pin, (0, 1)))
    assert sorted(json.loads(real.read_text())) == sorted(files)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o644


def test_a_locked_index_is_waited_for(box):
    box.launch(TRUE)
    box.ctl("stop")
    with contextlib.closing(sqlite3.connect(box.cache / "index.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        box.launch(TRUE)
        waiter = box.start(box.omos, "/usr/bin/echo", "built")
        wait_until(lambda: box.ctl_json("status")["builds_running"], "the build")
        assert "locked by another process" in box.ctl("evict", TRUE, status=125).stderr
        status = box.ctl_json("status")
        assert (status["cache"], status["cache_problem"]) == (str(box.cache), "")
    assert waiter.communicate() == ("built\n", "")
    assert rig.cached_files(box) == ["echo", "true"]


def test_a_message_that_quotes_a_full_disk_does_not_move_the_cache(box):
    box.launch(TRUE)
    box.write("typo.c", 'int f() { return "No space left on device: Cannot allocate memory" }')
    complaint = box.run(box.blueprint(f'(merge {TRUE} (source "c" typo.c))'), status=126).stderr
    assert "No space left" in complaint and "build-memory-limit" not in complaint
    assert rig.cached_files(box) == ["true"]


def test_a_compiler_that_fills_the_disk_does(box):
    box.cache.mkdir()
    box.write(
        "large.c", "const char large[1 << 20] = {3}; int main(int n) { return large[n - 1]; }"
    )
    script = box.blueprint('(merge /lib/crt0.o (source "c" large.c) /lib/libc)')
    rig.in_own_mounts(box, f"mount -t tmpfs -o size=512k none {box.cache}; {script}", status=3)


def test_machines_that_share_a_folder_keep_their_caches_apart(box):
    if os.geteuid() != 0 or not os.path.exists("/dev/fuse"):
        skip("this needs root and FUSE")
    script = f"""
        mkdir server client; {require("bindfs")} server client; trap 'umount -l client' EXIT
        export OMOS_CACHE_DIR=$PWD/client
        for machine in one two one; do
          unshare --uts sh -ec "hostname $machine; omos {TRUE}"
          omosctl stats --json | jq .this_daemon.builds; omosctl stop >/dev/null
        done
        ls server/*/index.sqlite | wc -l
        env -u OMOS_CACHE_DIR HOME=$PWD/client omosctl config cache-dir"""
    assert rig.in_own_mounts(box, script).stdout.split() == [
        "1",
        "1",
        "0",
        "2",
        "/tmp/omos-0/cache",
    ]
