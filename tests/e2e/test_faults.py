"""Whatever happens to the daemon or its cache, a wrapped program gives the right result."""

import contextlib
import os
import random
import signal
import struct
import time

import daemon_rig as rig
import pytest
from daemon_rig import LENIENT, ask, request, start_daemon
from harness import is_running, skip, wait_until

ECHO = "/usr/bin/echo"


def check_echo(box, **options):
    result = box.launch(ECHO, "right", **options)
    assert (result.stdout, result.stderr) == ("right\n", "")


def test_the_daemon_and_its_workers_killed_at_seeded_moments(box):
    chance = random.Random(7)
    for number in range(8):
        daemon = start_daemon(box)
        variant = {"LD_LIBRARY_PATH": f"/none/{number}"}
        client = box.start(box.omos, ECHO, "right", env=variant | (LENIENT if number % 2 else {}))
        time.sleep(chance.uniform(0, 0.12))
        for pid in rig.worker_pids(daemon) if number % 4 < 2 else [daemon]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        assert client.communicate() == ("right\n", "")
        check_echo(box, env=variant)
    assert box.ctl_json("verify")["damaged"] == []
    wait_until(
        lambda: box.ctl("gc") and not list((box.cache / "work").iterdir()), "the leavings to go"
    )


def test_a_stopped_daemon(box):
    check_echo(box)
    pid = rig.daemon_pid(box)
    os.kill(pid, signal.SIGSTOP)
    check_echo(box, env=LENIENT)
    os.kill(pid, signal.SIGCONT)
    check_echo(box)
    assert rig.daemon_pid(box) == pid


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("harm", rig.HARMS)
def test_a_damaged_cache_mends_itself(box, harm, restart):
    check_echo(box)
    if restart:
        box.ctl("stop")
    harm(box)
    check_echo(box)
    box.launch("/usr/bin/true")
    box.ctl("verify", status=None)  # a running daemon may have been serving from memory
    check_echo(box)
    assert box.ctl_json("verify")["damaged"] == []
    assert "echo" in rig.cached_files(box)
    assert box.ctl_json("status")["cache"] == str(box.cache)


def test_a_read_only_cache(user_box):
    box = user_box
    check_echo(box)
    box.run("chmod", "-R", "a-w", box.cache, status=None)
    box.launch("/usr/bin/true")
    check_echo(box)
    assert "Permission denied" in box.ctl_json("status")["cache_problem"]
    assert list(box.socket.parent.glob("*.spare-cache"))
    box.run("chmod", "-R", "u+w", box.cache)
    check_echo(box)
    status = box.ctl_json("status")
    assert (status["cache"], status["cache_problem"]) == (str(box.cache), "")
    assert not list(box.socket.parent.glob("*.spare-cache"))


def test_a_full_disk(box):
    box.cache.mkdir()
    script = f"""
        mount -t tmpfs -o size=512k none {box.cache}
        omos {ECHO} full
        omosctl status --json | jq '.cache_problem != ""'
        mount -o remount,size=64m {box.cache}
        omosctl status >/dev/null
        omos {ECHO} mended
        test -n "$(ls {box.cache}/regions)"
    """
    assert rig.in_own_mounts(box, script).stdout == "full\ntrue\nmended\n"


def test_a_noexec_cache_is_served_from_memory_within_its_budget(box):
    box.cache.mkdir()
    script = f"""
        mount -t tmpfs -o noexec none {box.cache}
        omos /usr/bin/true
        omos {ECHO} one
        omos /usr/bin/grep -c memfd:omos- /proc/self/maps >/dev/null
        omos {ECHO} two
        ls -l /proc/$(omosctl status --json | jq .pid)/fd | grep -c memfd:omos-
        omosctl show --json {ECHO} | jq .cache.regions
    """
    result = rig.in_own_mounts(box, script, env={"OMOS_MEMORY_BUDGET": "1"})
    one, two, held, needed = result.stdout.split()
    assert (one, two, held) == ("one", "two", needed)


def test_clients_that_send_garbage(box):
    pid = start_daemon(box)
    good = request(ECHO)
    for message in (
        b"x",
        bytes(56),
        good[:20],
        good[:-1],
        request("relative"),
        good + bytes(40000),
    ):
        assert ask(box, message)[0] == rig.REFUSED
    chance = random.Random(3)
    for _ in range(100):
        with rig.connect(box) as client:
            client.send(good[:8] + chance.randbytes(chance.randrange(100)))
        with rig.connect(box, control=True) as client:
            client.send(struct.pack("<I", 9) + b"\x08\x02\x1a" + chance.randbytes(6))
    with rig.connect(box, control=True) as client:
        client.send(b"\xff" * 8)
        assert b"over the limit" in client.recv(1000)
    check_echo(box)
    assert is_running(pid)


def test_clients_that_stall_or_vanish(box):
    pid = start_daemon(box, max_connections=8)
    check_echo(box)
    before = rig.descriptor_count(pid)
    with contextlib.ExitStack() as stack:
        stalled = [stack.enter_context(rig.connect(box, control)) for control in [False, True] * 30]
        assert rig.answer(stalled[0]) == (rig.REFUSED, "the daemon is at max-connections")
        check_echo(box)
        assert box.ctl_json("status")["connections"] <= 2 * 8 + 1
    for _ in range(20):
        with rig.connect(box) as client:
            client.send(request(ECHO, rig.WAIT))
    wait_until(lambda: rig.descriptor_count(pid) <= before, "the connections to close")
    with rig.connect(box) as client:
        client.send(request("/usr/bin/true", rig.WAIT))
    wait_until(lambda: "true" in rig.cached_files(box), "the build to go on without its client")


@pytest.mark.parametrize("budget", ["64M", "0"])
def test_huge_pages_come_from_memory_where_files_give_none(box, budget):
    box.cache.mkdir()
    script = f"""
        mount -t tmpfs -o huge=never none {box.cache}
        omos /usr/bin/awk '/PmdMapped/ {{ sum += $2 }} END {{ print sum + 0 }}' /proc/self/smaps
        omosctl status --json | jq -r .huge_pages
        omosctl stats --json | jq .memory_bytes
    """
    result = rig.in_own_mounts(box, script, env={"OMOS_MEMORY_BUDGET": budget})
    mapped_kib, source, held = result.stdout.split()
    if budget == "0":
        assert held == "0"
    elif source != "memory":
        skip("this kernel collapses no memfd")
    else:
        assert int(mapped_kib) >= 2048
        assert int(held) >= 2 << 20
