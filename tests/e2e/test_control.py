"""The control socket between versions. Every version shares the first field of each message."""

import contextlib
import json
import socket
import struct
import sys

import daemon_rig as rig
import pytest
from harness import wait_until

FIRST_VERSION_STATUS = b"\x08\x01\x10\x01"  # version: 1, command: status
OTHER_VERSION = b"\x08\x01"  # other_version: true

# As any daemon does for a client of another version: it removes its socket, says why, and exits.
OTHER_DAEMON = f"""
import os, socket, struct, sys
listener = socket.socket(socket.AF_UNIX)
listener.bind(sys.argv[1] + ".new")
listener.listen()
os.rename(sys.argv[1] + ".new", sys.argv[1])
client, _ = listener.accept()
assert client.recv(1000)[4:6] != {FIRST_VERSION_STATUS[:2]!r}
os.unlink(sys.argv[1])
client.send(struct.pack("<I", 2) + {OTHER_VERSION!r})
"""


@pytest.fixture
def other_daemon(box):
    path = box.socket.with_name(box.socket.name + ".ctl")
    process = box.start(sys.executable, "-c", OTHER_DAEMON, path)
    wait_until(path.exists, "the socket")
    yield process
    assert process.wait(timeout=60) == 0


def test_the_daemon_makes_way_for_an_older_omosctl(box):
    pid = rig.start_daemon(box)
    with contextlib.closing(rig.connect(box, control=True)) as client:
        client.send(struct.pack("<I", 4) + FIRST_VERSION_STATUS)
        assert client.recv(6, socket.MSG_WAITALL) == struct.pack("<I", 2) + OTHER_VERSION
    rig.await_exit(pid)


def test_a_command_replaces_a_daemon_of_another_version(box, other_daemon):
    assert box.ctl_json("start")["pid"] in box.daemon_pids()


def test_stop_stops_a_daemon_of_another_version(box, other_daemon):
    assert box.ctl_json("stop")["pid"] == other_daemon.pid
    assert not box.daemon_pids()


@pytest.mark.parametrize(("command", "status"), [("status", 1), ("config", 0)])
def test_a_question_says_that_the_other_version_has_left(box, other_daemon, command, status):
    result = box.ctl(command, "--json", status=status)
    assert "another version" in result.stderr
    assert "error" not in json.loads(result.stdout)
    assert not box.daemon_pids()
