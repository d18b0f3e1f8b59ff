"""What the daemon does for a job's programs: leaving some out, and learning from short jobs."""

import os
import re
import resource
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import daemon_rig as rig
import pytest
from daemon_rig import IMAGE, IN_JOB, LENIENT, MISS, REFUSED, WAIT, ask, request, start_daemon
from harness import require, wait_until

TRUE = "/usr/bin/true"
ORDERED = (MISS, "the image is being built")


def configure(box, text):
    return box.write(box.home / ".config/omos/config", text)


def ask_except(box, file, *patterns, flags=IN_JOB | WAIT):
    return ask(box, request(file, flags, [f"OMOS_EXCEPT={pattern}" for pattern in patterns]))


def test_a_program_that_matches_a_pattern_gets_no_build(box):
    start_daemon(box)
    (link := box.dir / "Alias").symlink_to(TRUE)
    for pattern in ("Alias$", "bin/tr", "^/usr/.*e$", "*/Al?as", "*/true", "*[t]rue"):
        outcome, message = ask_except(box, link, "other", pattern)
        assert outcome == REFUSED and pattern in message
    assert box.ctl_json("explain", link)["last_launch"]["reason"] == "excepted"
    assert box.ctl_json("stats")["builds"] == 0
    assert "bad pattern '('" in ask_except(box, link, "(")[1]


def test_patterns_that_do_not_match_are_no_part_of_the_key(box):
    start_daemon(box)
    for patterns in ([], ["TRUE"], ["^true", "*/tru"]):
        assert ask_except(box, TRUE, *patterns)[0] == IMAGE
    assert box.ctl_json("stats")["builds"] == 1


def test_the_setting_holds_only_for_jobs_that_keep_behaviour(box):
    configure(box, "except = false$\nexcept = true$\n")
    start_daemon(box)
    changes = IN_JOB | WAIT | rig.CHANGES_BEHAVIOUR
    assert ask_except(box, TRUE, flags=WAIT)[0] == IMAGE
    assert ask_except(box, TRUE, flags=changes)[0] == IMAGE
    assert ask_except(box, TRUE)[0] == REFUSED
    assert ask_except(box, TRUE, "true", flags=changes)[0] == REFUSED


def test_patterns_keep_their_case_and_their_comment_signs(box):
    lines = ["except = My_Tool  # why", "Except=a#b;c ; why", "except = 'd #e' # why"]
    file = configure(box, "\n".join([*lines, "except = (", "except =", "except = 'a' 'b'"]))
    assert box.ctl_json("config", "except")["value"] == ["My_Tool", "a#b;c", "d #e"]
    result = box.ctl("config")
    assert "My_Tool 'a#b;c' 'd #e'" in result.stdout
    assert re.findall(rf"{file}:(\d): except", result.stderr) == ["4", "5", "6"]
    setting = box.ctl_json("config", "except", env={"OMOS_EXCEPT": "x #y\n*z"})
    assert (setting["value"], setting["origin"]) == (["x #y", "*z"], "OMOS_EXCEPT")


def launch_in_new_daemon(box, program, **settings):
    start_daemon(box, **settings)
    answer = ask(box, request(program, IN_JOB))
    box.ctl("stop")
    return answer


def test_launch_counts_outlast_the_daemon(box):
    answers = [launch_in_new_daemon(box, TRUE, job_threshold=3) for _ in range(3)]
    assert [answer == ORDERED for answer in answers] == [False, False, True]


def test_a_copy_with_the_same_time_is_the_same_program_and_a_newer_file_is_not(box):
    program = shutil.copy2(TRUE, box.dir / "program")
    assert launch_in_new_daemon(box, program) != ORDERED
    os.utime(program)
    assert launch_in_new_daemon(box, program) != ORDERED
    os.rename(shutil.copy2(program, box.dir / "copy"), program)
    assert launch_in_new_daemon(box, program) == ORDERED


def counted_programs(box):
    with closing(sqlite3.connect(box.cache / "index.sqlite")) as index:
        if not index.execute("SELECT 1 FROM sqlite_master WHERE name = 'counters'").fetchall():
            return 0
        return index.execute("SELECT count(*) FROM launch_counts").fetchone()[0]


def test_launch_counts_are_saved_soon_and_bounded(box):
    start_daemon(box)
    ask(box, request(TRUE, IN_JOB))
    wait_until(lambda: counted_programs(box) == 1, "the count to be saved")
    for number in range(9000):
        ask(box, request(f"/absent/{number}", IN_JOB))
        if number % 3000 == 2999:
            box.ctl("stats")
    assert counted_programs(box) == 8192


def run_privately(box, *command, **options):
    result = box.ctl("run", "--children", "--private", *command, env=LENIENT, **options)
    return tuple(map(int, re.search(r"(\d+) hits, (\d+) builds", result.stderr).groups()))


def test_a_program_that_runs_once_in_each_private_job_gets_its_image(box):
    program = box.compile("int main() { return 3; }", "once", "-Wl,--no-as-needed", "-lm")
    assert [run_privately(box, program, status=3) for _ in range(4)] == [
        (0, 0),
        (0, 1),
        (1, 0),
        (1, 0),
    ]
    stats = box.ctl_json("stats")
    assert (stats["hits"], stats["builds"]) == (2, 1)


@pytest.mark.parametrize("ending", ["exit 3", "kill -INT $$"])
def test_an_interrupt_ends_the_wait_for_a_private_job_s_builds(box, ending):
    start_daemon(box)
    box.ctl("stop")
    with rig.stuck_builds(box):
        script = f"{box.omos} /usr/bin/ls >/dev/null; echo $$; {ending}"
        job = box.start(
            *(box.omosctl, "run", "--private", "sh", "-c", script),
            env=LENIENT | {"TMPDIR": box.dir},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        rig.await_exit(int(job.stdout.readline()))
        if ending == "exit 3":
            wait_until(lambda: int(rig.status_field(job.pid, "SigCgt"), 16) & 2, "the wait")
            job.send_signal(signal.SIGINT)
        assert job.wait() == (3 if ending == "exit 3" else -signal.SIGINT)
    assert "0 builds" in job.stderr.read()
    assert not box.daemon_pids() and not list(box.dir.glob("omos-*"))


def test_a_daemon_that_a_limited_child_started_makes_way_at_the_job_s_next_miss(box):
    box.ctl("build", TRUE)
    box.ctl("stop")
    box.run(box.omosd, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200)))
    pid = rig.daemon_pid(box)
    assert ask(box, request(TRUE, IN_JOB))[0] == IMAGE
    assert ask(box, request("/usr/bin/ls", IN_JOB))[0] == rig.OTHER_VERSION
    rig.await_exit(pid)


def test_doctor_takes_no_offence_at_a_job_s_variables(box):
    def complaints(audit):
        env = {"OMOS_JOB": "", "LD_AUDIT": audit}
        checks = box.ctl_json("doctor", env=env, status=None)["checks"]
        return [check["detail"] for check in checks if check["name"] == "environment"]

    module = "/absent/lib/omos/$PLATFORM/libomos-audit.so"
    assert complaints(module) == []
    assert "LD_AUDIT is set" in complaints(f"/absent/other.so:{module}")[0]


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize("has_default_paths", [False, True])
def test_omosctl_works_under_fakeroot(user_box, is_running, has_default_paths):
    box, fakeroot = user_box, require("fakeroot")
    if has_default_paths:
        del box.env["OMOS_SOCKET"], box.env["OMOS_CACHE_DIR"]
        box.env["XDG_RUNTIME_DIR"] = str(box.socket.parent)
    if is_running:
        box.ctl("start")
    if rig.is_sanitized_program(box.omosctl):
        pytest.skip("AddressSanitizer must come before any preloaded library")

    def ctl(*words):
        return box.run(fakeroot, box.omosctl, *words, stderr=subprocess.STDOUT).stdout

    year = "--with", "(fake-time 1000000000)"
    assert ctl("run", *year, "date", "-u", "+%Y") == "2001\n"
    assert ctl("run", "--children", "sh", "-c", "id -u") == "0\n"
    assert ctl("run", "--follow", *year, "sh", "-c", "date -u +%Y; :") == "2001\n"
    ctl("build", "ls")
    assert f"process {rig.daemon_pid(box)}" in ctl("start")
    assert ctl("config", "cache-dir") == box.ctl("config", "cache-dir").stdout
    assert "has stopped" in ctl("stop")
    box.run(fakeroot, box.omosd)
    assert box.ctl_json("status")["images"] > 0
