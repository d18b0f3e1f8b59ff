"""omosctl env, and jobs that last longer than their daemon."""

import os
import shutil
import signal
import subprocess

import pytest
from daemon_rig import is_sanitized_program
from harness import require, skip, wait_until
from probes import main_of, probe, witness

LAX = {"OMOS_STRICT": None}
SHELLS = {
    "sh": (["sh", "-c"], 'eval "$(omosctl env {})"'),
    "fish": (["fish", "--no-config", "-c"], "omosctl env --shell fish {} | source"),
    "csh": (["tcsh", "-fc"], 'eval "`omosctl env --shell csh {}`"'),
}


class Shell:
    """A shell that has made itself a job, and takes one command after another."""

    def __init__(self, box, omosctl="omosctl", env=None):
        self.process = box.start("sh", env=env, stdin=subprocess.PIPE, stderr=subprocess.STDOUT)
        assert self.run(f'eval "$({omosctl} env)"') == ""

    def run(self, command):
        print(f"{command}; echo done", file=self.process.stdin, flush=True)
        return "".join(iter(self.process.stdout.readline, "done\n"))

    def await_image(self):
        def is_served():
            output = self.run("./witness")
            assert output in ("image\n", "native\n")
            return output == "image\n"

        wait_until(is_served, "an image")


def require_omosctl_in_a_strict_job(box):
    if is_sanitized_program(box.omosctl):
        skip("a sanitized omosctl can have no image")


@pytest.mark.parametrize("kind", SHELLS)
def test_env_begins_and_ends_a_job(shared_box, kind):
    box = shared_box
    require_omosctl_in_a_strict_job(box)
    (shell, *options), line = SHELLS[kind]
    witness(box)
    on, off = line.format(""), line.format("--off")
    steps = [
        off,
        "./witness",
        on,
        "./witness",
        "env >once",
        on,
        "env >twice",
        off,
        "./witness",
        "env >off",
    ]
    assert box.run(require(shell), *options, "\n".join(steps)).stderr == "native\nimage\nnative\n"
    once, twice, after = (
        sorted((box.dir / name).read_text().splitlines()) for name in ("once", "twice", "off")
    )
    assert once == twice
    assert [line.partition("=")[0] for line in once if line not in after] == [
        "LD_AUDIT",
        "OMOS_JOB",
    ]


@pytest.mark.parametrize("kind", SHELLS)
def test_env_keeps_text_as_text_and_other_modules(box, kind):
    (shell, *options), line = SHELLS[kind]
    name = 'it\'s a \\ `b` $c !d "e";.so'
    other = str(
        box.compile("int la_version(void) { return 0; }", "other.so").rename(box.dir / name)
    )
    steps = [line.format(""), "printenv LD_AUDIT", line.format("--off"), "printenv LD_AUDIT"]
    env = LAX | {"LD_AUDIT": other, "OMOS_CACHE_DIR": box.dir / name.replace(" ", "\n")}
    on, off = box.run(require(shell), *options, "\n".join(steps), env=env).stdout.splitlines()
    assert on == f"{other}:{box.prefix}/lib/omos/$PLATFORM/libomos-audit.so"
    assert off == other


def test_env_refuses_mistakes_and_prints_nothing_then(box):
    for options, word in (
        ("--shell cmd", "fish"),
        ("--except (", "("),
        ("--off --except x", "--off"),
    ):
        result = box.ctl("env", *options.split(), status=125)
        assert result.stdout == "" and word in result.stderr
    assert box.daemon_pids() == []


def test_env_takes_exceptions(shared_box):
    witness(shared_box)
    witness(shared_box, "a,b%41")
    script = """eval "$(omosctl env --except /absent --except 'a,b%41$')"; ./witness; ./a,b%41"""
    assert shared_box.run("sh", "-c", script).stderr == "image\nnative\n"


def test_a_shell_starts_its_own_daemon_again(box):
    witness(box)
    shell = Shell(box, env=LAX | {"OMOS_IDLE_EXIT": "1s", "OMOS_CACHE_DIR": "relative"})
    shell.await_image()
    wait_until(lambda: not box.daemon_pids(), "the idle exit")
    shell.run("mkdir elsewhere; cd elsewhere; cp ../witness .; export HOME=$PWD OMOS_SOCKET=$PWD/s")
    shutil.rmtree(box.socket.parent)
    shell.await_image()
    assert os.listdir(box.dir / "elsewhere") == ["witness"]


def test_a_shell_survives_an_upgrade(box):
    witness(box)
    prefix = shutil.copytree(box.prefix, box.dir / "prefix", symlinks=True)
    shell = Shell(box, prefix / "bin/omosctl", env=LAX)
    shell.await_image()
    old = box.daemon_pids()
    for file in [*prefix.glob("bin/*"), *prefix.glob("lib/omos/libomos-*")]:
        os.rename(shutil.copy(file, box.dir / "new"), file)
    wait_until(lambda: not set(old) & set(box.daemon_pids()), "the old daemon to leave")
    shell.await_image()
    assert shell.run("OMOS_JOB=2,other ./witness") == "native\n"


def test_a_daemon_that_cannot_start_is_not_tried_by_every_program(box):
    witness(box)
    prefix = shutil.copytree(box.prefix, box.dir / "prefix", symlinks=True)
    box.write("prefix/bin/omosd", f"#!/bin/sh\necho >>{box.dir}/attempts\nexit 1\n", 0o755)
    shell = Shell(box, prefix / "bin/omosctl", env=LAX)
    assert shell.run("for i in 1 2 3 4 5; do ./witness; done") == "native\n" * 5
    assert wait_until((box.dir / "attempts").exists) and (box.dir / "attempts").read_text() == "\n"


def test_only_one_program_waits_for_a_daemon_that_hangs(box):
    witness(box)
    shell = Shell(box, env=LAX)
    shell.await_image()
    os.kill(box.ctl_json("status")["pid"], signal.SIGSTOP)
    assert shell.run("./witness") == "native\n"
    os.utime(f"{box.socket}.silent")
    os.kill(box.daemon_pids()[0], signal.SIGCONT)
    assert shell.run("./witness") == "native\n"
    os.utime(f"{box.socket}.silent", (0, 0))
    shell.await_image()


@pytest.mark.parametrize("change", ["setpriv --no-new-privs", "nice -n 19", "chrt --idle 0"])
def test_no_daemon_starts_from_other_surroundings(box, change):
    require(change.split()[0])
    witness(box)
    shell = Shell(box, env=LAX)
    # With OMOS_DISABLE, the first program itself starts none.
    assert shell.run(f"OMOS_DISABLE=1 {change} env -u OMOS_DISABLE ./witness") == "native\n"
    assert box.daemon_pids() == [] and os.listdir(box.socket.parent) == []


def test_no_daemon_starts_below_a_parent_that_would_wait_for_it(box):
    witness(box)
    body = """int prctl(int, ...);
        prctl(36 /* PR_SET_CHILD_SUBREAPER */, 1);
        if (fork() == 0) execl("./witness", "witness", NULL);
        while (wait(NULL) > 0) continue;"""
    probe(box, main_of(body), "reaper")
    shell = Shell(box, env=LAX | {"OMOS_SOCKET": box.socket.parent / "two/levels/socket"})
    assert shell.run("timeout 60 ./reaper || echo hung") == "native\n"
    assert box.daemon_pids() == []
    shell.await_image()


def test_bench_times_execve_outside_the_job(box):
    require_omosctl_in_a_strict_job(box)
    witness(box)
    Shell(box).run("omosctl bench --runs 10 ./witness")
    inside = box.ctl_json("stats", "--zero")["this_daemon"]["hits"]
    assert 10 <= inside < 20


def test_a_shell_survives_a_full_disk(box):
    unshare = require("unshare"), "--mount", "--map-root-user"
    if box.run(*unshare, "true", status=None).returncode != 0:
        skip("namespaces are not allowed here")
    witness(box)
    script = """mkdir disk && mount -t tmpfs -o size=4k,nr_inodes=$1 none disk && echo >disk/full
        export OMOS_SOCKET=$PWD/disk/socket OMOS_CACHE_DIR=$PWD/disk/cache
        eval "$(omosctl env)"; for i in 1 2 3 4 5; do ./witness; done
        eval "$(omosctl env --off)"; omosctl stop >/dev/null; rmdir disk 2>/dev/null; true"""
    for inodes in ("2", "99"):
        result = box.run(*unshare, "sh", "-c", script, "sh", inodes, env=LAX)
        assert result.stderr == "native\n" * 5
        (box.dir / "disk").rmdir()


def test_a_job_that_changes_behaviour_outlives_the_daemon(box):
    command = "run", "--follow", "--with", "(fake-time 1000000000)", "sh", "-c"
    script = "date -u +%Y; read line; env -i date -u +%Y"
    env = {"OMOS_IDLE_EXIT": "1s"}
    process = box.start(box.omosctl, *command, script, env=env, stdin=subprocess.PIPE)
    assert process.stdout.readline() == "2001\n"
    wait_until(lambda: not box.daemon_pids(), "the idle exit")
    assert process.communicate("\n") == ("2001\n", "")
    assert os.listdir(box.home) == []
