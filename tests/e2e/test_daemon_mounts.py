"""File systems that are mounted noexec, or are full. Each test has a mount namespace of its own."""

import json
import sys
from pathlib import Path

import daemon_rig as rig
import pytest
from daemon_rig import LENIENT

FORBID = {
    "remount": ("mount -o remount,noexec $1", "mount -o remount,exec $1"),
    "bind": ("mount --bind $1 $1; mount -o remount,bind,noexec $1", "umount $1"),
}


@pytest.mark.parametrize("way", FORBID)
@pytest.mark.parametrize("folder", ["bin", "lib"])
@pytest.mark.parametrize("restart", [":", "omosctl stop >/dev/null"])
def test_code_on_a_noexec_mount_runs_no_more_than_it_does_natively(box, way, folder, restart):
    library = box.compile("int value(void) { return 7; }", "libvalue.so")
    library.chmod(0o644)
    source = "int value(void); int main() { return value(); }"
    box.compile(source, "program", "-L.", "-lvalue", f"-Wl,-rpath,{box.dir}/lib")
    forbid, allow = (command.replace("$1", folder) for command in FORBID[way])
    # A bind mount keeps the files on the disk, where the daemon goes by their stamps alone.
    mount = f"mount -t tmpfs none {folder}" if way == "remount" else ":"
    script = f"""mkdir bin lib; {mount}; cp program bin; cp libvalue.so lib; sleep 0.6
        omosctl wrap bin/program --into wrappers >/dev/null
        status() {{ "$@" 2>/dev/null || echo $?; }}
        each() {{
          status bin/program; status env -u OMOS_STRICT wrappers/program; status wrappers/program
        }}
        each; {restart}; {forbid}; each; each; {restart}; {allow}; each"""
    statuses = list(map(int, rig.in_own_mounts(box, script).stdout.split()))
    native = 126 if folder == "bin" else 127
    assert statuses == [7, 7, 7, *[native, native, 126] * 2, 7, 7, 7]


def test_a_blueprint_may_link_from_a_noexec_mount(box):
    box.compile("int value(void) { return 7; }", "value.o")
    box.write("main.c", "int value(void); int main() { return value(); }")
    box.blueprint('(merge /lib/crt0.o (source "c" parts/main.c) parts/value.o /lib/libc)')
    script = """mkdir parts; mount -t tmpfs -o noexec none parts; cp main.c value.o parts
        ./program.omos || echo $?"""
    assert rig.in_own_mounts(box, script).stdout == "7\n"


# Asks as a job's program does, first while the disk is full and then until it has its image.
FULL_DISK_CLIENT = """
import json, os, subprocess, sys, types
sys.path.insert(0, sys.argv[1])
import daemon_rig as rig
from harness import wait_until

box = types.SimpleNamespace(socket=os.environ["OMOS_SOCKET"])
def ask():
    return rig.ask(box, rig.request("/usr/bin/ls", rig.IN_JOB))[0]
def report(command):
    return json.loads(subprocess.check_output(["omosctl", command, "--json"]))

outcomes = set()
for _ in range(100):
    outcomes.add(ask())
    wait_until(lambda: (s := report("status"))["builds_running"] + s["builds_queued"] == 0)
full = report("stats")
os.remove("disk/filler")
wait_until(lambda: not report("status")["cache_problem"] and ask() == rig.IMAGE)
print(json.dumps([sorted(outcomes), full, report("status")["cache"]]))
"""


@pytest.mark.parametrize("holds_socket", [False, True])
@pytest.mark.parametrize("before", [":", "omosd; omosctl build true >/dev/null"])
def test_a_job_is_answered_while_the_disk_is_full_and_gets_images_afterwards(
    box, holds_socket, before
):
    env = LENIENT | {"OMOS_CACHE_DIR": box.dir / "disk/cache"}
    if holds_socket:
        env["OMOS_SOCKET"] = box.dir / "disk/run/socket"
    box.write("client.py", FULL_DISK_CLIENT)
    script = f"""mkdir disk; mount -t tmpfs -o size=48m none disk; {before}
        cat /dev/zero >disk/filler 2>/dev/null || omosd
        {sys.executable} -B client.py '{Path(__file__).parent}'"""
    result = rig.in_own_mounts(box, script, env=env)
    outcomes, full, cache = json.loads(result.stdout)
    assert result.stderr == "" and cache == str(box.dir / "disk/cache")
    # The spare cache lies beside the socket.
    assert (rig.IMAGE in outcomes) != holds_socket
    assert full["builds"] + full["failed_builds"] + full["discarded_builds"] < 15
