"""Jobs in containers and chroots, under cron and sudo -E, and where ptrace is denied."""

import json
import os
import shutil

import pytest
from harness import NOBODY, require, skip
from probes import confinement

LAX = {"OMOS_STRICT": None}
JOB = "OMOS_STRICT=1 /tmp/prefix/bin/omosctl run --children /bin/sh -c /bin/true"
CTL = "/tmp/prefix/bin/omosctl"


def in_container(box, script):
    """Its /tmp is the folder `tmp`, so the default folders are its own; all in it ends with it."""
    container = require("unshare"), "--mount", "--map-root-user", "--pid", "--fork", "--mount-proc"
    if box.run(*container, "true", status=None).returncode != 0:
        skip("namespaces are not allowed here")
    shutil.copytree(box.prefix, box.dir / "tmp/prefix", symlinks=True)
    return box.run(*container, "sh", "-ec", f"mount --bind tmp /tmp; cd /tmp\n{script}").stdout


def report(variables, command):
    """A shell command that prints one line of JSON."""
    return f"env -i {variables} {CTL} {command} --json | tr -d '\\n'; echo"


def test_a_bare_container_gets_its_own_daemon(box):
    script = f"""for home in "" HOME=/absent; do
          env -i $home {JOB}
          {report("", "stats")}
          env -i {CTL} stop >/dev/null
        done"""
    lines = in_container(box, script).splitlines()
    first, second = (json.loads(line)["this_daemon"] for line in lines)
    assert (first["builds"], second["builds"], second["hits"]) == (2, 0, 2)
    assert list(box.dir.glob("tmp/omos-0/*.log"))


def test_the_environment_of_cron_finds_the_cache_at_home(box):
    box.write("tmp/home/.profile", "")
    cron = "HOME=/tmp/home LOGNAME=root PATH=/usr/bin:/bin SHELL=/bin/sh"
    status = json.loads(in_container(box, f"env -i {cron} {JOB}; {report(cron, 'status')}"))
    assert status["cache"] == "/tmp/home/.cache/omos"


@pytest.mark.parametrize("case", ["read-only", "sudo -E"])
def test_a_home_that_cannot_be_used_is_left_alone(box, case):
    home = box.write("tmp/home/.profile", "").parent
    variables, setup = "HOME=/tmp/home", "mount --bind -o ro home home"
    if case == "sudo -E":
        if os.geteuid() != 0:
            skip("only root can make another user's folder")
        os.chown(home, NOBODY, NOBODY)
        home.chmod(0o777)
        variables, setup = "HOME=/tmp/home XDG_RUNTIME_DIR=/tmp/home", ":"
    script = f"{setup}; env -i {variables} {JOB}; {report(variables, 'doctor')}"
    checks = {check["name"]: check for check in json.loads(in_container(box, script))["checks"]}
    assert "/tmp/omos-0/" in checks["daemon"]["detail"]
    assert checks["cache"]["detail"].startswith("/tmp/omos-0/cache")
    assert [path.name for path in home.iterdir()] == [".profile"]


def test_a_chroot_gets_its_own_daemon_and_falls_back_without_proc(box):
    shutil.copy("/bin/false", box.write("tmp/program", "", 0o755))
    shutil.copy("/bin/echo", box.write("tmp/root/tmp/program", "", 0o755))
    launch = "/tmp/prefix/bin/omos /tmp/program"
    script = f"""
        env -i OMOS_STRICT=1 {launch} || echo outside $?
        for folder in usr etc dev tmp/prefix tmp/omos-0; do
          mkdir -p root/$folder; mount --rbind /$folder root/$folder
        done
        cp -P /bin /lib /lib64 root
        env -i /usr/sbin/chroot root {launch} without proc
        mkdir root/proc; mount --rbind /proc root/proc
        env -i OMOS_STRICT=1 /usr/sbin/chroot root {launch} inside
        env -i OMOS_STRICT=1 {launch} || echo outside $?
        ls omos-0/*.sock | wc -l"""
    assert in_container(box, script) == "outside 1\nwithout proc\ninside\noutside 1\n2\n"


def test_a_job_runs_where_ptrace_is_denied(box):
    confined = confinement(box, "SYS_ptrace", "EPERM")
    command = confined, box.omosctl, "run", "--children", "/bin/echo", "a"
    strict = box.run(*command, status=None)
    assert strict.returncode != 0 and "ptrace" in strict.stderr
    assert box.run(*command, env=LAX).stdout == "a\n"
    assert "no-ptrace" in box.run(confined, box.omosctl, "doctor", status=None).stdout
