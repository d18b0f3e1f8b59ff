"""The daemon's life, its builds and its guards."""

import contextlib
import os
import select
import shutil
import signal
import socket
import stat
import sys
from pathlib import Path

import daemon_rig as rig
import pytest
from daemon_rig import LENIENT, ask, request, start_daemon, stuck_builds
from harness import NOBODY, Sandbox, is_running, skip, wait_until

TRUE = "/usr/bin/true"
FALSE = "/usr/bin/false"


def test_simultaneous_cold_starts_make_one_daemon_and_one_build(box):
    clients = [box.start(box.omos, "/usr/bin/echo", str(number)) for number in range(12)]
    assert [client.communicate() for client in clients] == [(f"{n}\n", "") for n in range(12)]
    assert box.ctl_json("stats")["builds"] == 1
    wait_until(lambda: box.daemon_pids() == [rig.daemon_pid(box)], "the losers to exit")


def test_first_launch_falls_back_and_the_build_goes_on(box):
    start_daemon(box)
    assert ask(box, request(TRUE)) == (rig.MISS, "the image is being built")
    rig.await_builds(box)
    box.launch(TRUE)
    stats = box.ctl_json("stats")
    assert (stats["builds"], stats["hits"], stats["misses"]) == (1, 1, 1)


def test_fallbacks_are_counted_by_reason(box):
    start_daemon(box)
    box.launch(TRUE, env=LENIENT | {"LD_BIND_NOT": "1"})
    wait_until(lambda: box.ctl_json("stats")["fallbacks_by_reason"] == {"loader-variable": 1})


def test_a_refusal_is_cached_until_its_input_changes(box):
    program = box.write("program", Path(TRUE).read_bytes(), 0o4755)
    for _ in range(2):
        assert box.launch(program, status=None).returncode != 0
    stats = box.ctl_json("stats")
    assert (stats["builds"], stats["refusals"]) == (1, 1)
    program.chmod(0o755)
    box.launch(program)


def test_a_job_builds_only_what_runs_again(box):
    start_daemon(box)
    for program in ("true", "false", "echo"):  # as configure's probes, under one name
        probe = box.write(
            "conftest", Path("/usr/bin", program).read_bytes() + program.encode(), 0o755
        )
        assert "more often" in ask(box, request(probe, rig.IN_JOB))[1]
    assert ask(box, request(probe, rig.IN_JOB)) == (rig.MISS, "the image is being built")
    assert ask(box, request(probe, rig.WAIT))[0] == rig.IMAGE
    assert box.ctl_json("stats")["builds"] == 1


def test_the_daemon_keeps_nothing_of_its_starter(box):
    def disturb():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, signal.SIGUSR1})
        os.umask(0)

    preload = box.compile("int unused;", "preload.so")
    with open(box.dir / "inherited", "w") as inherited:
        variables = {"LD_PRELOAD": preload, "LD_LIBRARY_PATH": box.dir, "CPATH": box.dir}
        box.run(box.omosd, env=variables, pass_fds=[inherited.fileno()], preexec_fn=disturb)
    pid = rig.daemon_pid(box)
    process = Path(f"/proc/{pid}")
    for link in (process / "cwd", *(process / "fd").iterdir()):
        with contextlib.suppress(FileNotFoundError):
            assert not os.readlink(link).startswith(str(box.dir))
    for name in ("environ", "maps"):
        assert str(box.dir) not in (process / name).read_text()
    assert os.getsid(pid) != os.getsid(0)
    for path in (box.socket, Path(f"{box.socket}.ctl")):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    box.launch(TRUE)
    os.kill(pid, signal.SIGTERM)
    rig.await_exit(pid)
    assert not box.socket.exists()


def test_launches_leave_nothing_behind(box):
    pid = start_daemon(box)
    assert ask(box, request(TRUE, rig.WAIT))[0] == rig.IMAGE
    before = rig.descriptor_count(pid)
    for _ in range(500):
        assert ask(box, request(TRUE, rig.WAIT))[0] == rig.IMAGE
    wait_until(lambda: rig.descriptor_count(pid) <= before, "the connections to close")
    if not rig.is_sanitized(pid):
        assert int(rig.status_field(pid, "VmRSS")) < 40 * 1024


def test_an_idle_daemon_exits_and_its_cache_survives(box):
    box.launch(TRUE)
    config = box.write(box.home / ".config/omos/config", "idle-exit = 1s")
    wait_until(lambda: not box.daemon_pids(), "the daemon to exit")
    config.unlink()
    box.launch(TRUE)
    stats = box.ctl_json("stats")["this_daemon"]
    assert (stats["builds"], stats["hits"]) == (0, 1)


def test_a_daemon_whose_socket_is_deleted_makes_way(box):
    old = start_daemon(box)
    box.socket.unlink()
    box.launch(TRUE)
    rig.await_exit(old)
    assert rig.daemon_pid(box) != old


def test_a_daemon_makes_way_for_another_version(box):
    old = start_daemon(box)
    assert ask(box, request(TRUE, version=rig.VERSION + 1))[0] == rig.OTHER_VERSION
    rig.await_exit(old)
    box.launch(TRUE)


def test_a_daemon_makes_way_when_its_program_is_upgraded(box):
    prefix = shutil.copytree(box.prefix, box.dir / "prefix", symlinks=True)
    box.run(prefix / "bin/omosd")
    old = rig.daemon_pid(box)
    os.rename(shutil.copy(box.omosd, prefix / "bin/new"), prefix / "bin/omosd")
    box.run(prefix / "bin/omos", TRUE)
    assert rig.daemon_pid(box) != old


def test_socket_activation(box):
    activate = (
        "import os, sys; os.dup2(int(sys.argv[1]), 3);"
        "os.environ.update(LISTEN_FDS='1', LISTEN_PID=str(os.getpid()));"
        "os.execv(sys.argv[2], sys.argv[2:])"
    )
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(box.socket))
        listener.listen()
        for _ in range(2):
            with rig.connect(box) as client:
                client.send(request(TRUE, rig.WAIT))
                fd = listener.fileno()
                daemon = box.start(
                    sys.executable,
                    "-c",
                    activate,
                    str(fd),
                    box.omosd,
                    "--foreground",
                    pass_fds=[fd],
                )
                assert rig.answer(client)[0] == rig.IMAGE
            assert rig.daemon_pid(box) == daemon.pid
            box.ctl("stop")
            assert daemon.wait() == 0


def test_a_second_daemon_in_the_foreground_says_so(box):
    start_daemon(box)
    assert "already listening" in box.run(box.omosd, "--foreground", status=125).stderr


def test_a_file_in_the_place_of_the_socket_is_left_alone(box):
    box.socket.write_text("mine")
    assert "not a socket" in box.run(box.omosd, status=125).stderr
    assert box.socket.read_text() == "mine"


def test_long_and_relative_paths(box):
    folder = "x" * 120
    variables = {"OMOS_SOCKET": box.dir / folder / "socket", "OMOS_CACHE_DIR": "relative"}
    box.launch(TRUE, env=variables)
    assert box.ctl_json("status", env=variables)["cache"] == str(box.dir / "relative")


def test_the_log_is_bounded(box):
    start_daemon(box, log_size="1K")
    for number in range(12):
        assert ask(box, request(f"/no/such/{'file' * 20}\n{number}", rig.WAIT))[0] == rig.REFUSED
    logs = list(box.socket.parent.glob("socket.log*"))
    assert len(logs) == 2
    assert sum(log.stat().st_size for log in logs) <= 1024
    assert "file 11" in Path(f"{box.socket}.log").read_text()


def test_another_root_is_refused(box):
    start_daemon(box)
    outcome, message = ask(box, request(TRUE, rig.WAIT, root=(1, 1, 1)))
    assert outcome == rig.REFUSED
    assert "mount namespace" in message


def test_another_user_is_refused():
    if os.geteuid() != 0:
        skip("a second user needs root")
    with Sandbox(unprivileged=True) as theirs:
        start_daemon(theirs)
        outcome, message = ask(theirs, request(TRUE, rig.WAIT))
        assert outcome == rig.REFUSED
        assert "only the user" in message


def test_another_users_cache_is_refused(box):
    if os.geteuid() != 0:
        skip("a second user needs root")
    box.cache.mkdir()
    os.chown(box.cache, NOBODY, NOBODY)
    assert "belongs to another user" in box.launch(TRUE, status=125).stderr
    box.launch(TRUE, env=LENIENT)
    assert not list(box.cache.iterdir())


def start_with_memory_limit(box, limit):
    pid = start_daemon(box, build_memory_limit=limit)
    if rig.is_sanitized(pid):
        skip("the limit is off under AddressSanitizer")
    return pid


def test_the_memory_limit_costs_only_its_build(box):
    pid = start_with_memory_limit(box, "64K")
    assert "build-memory-limit" in box.launch(TRUE, status=125).stderr
    box.launch(TRUE, env=LENIENT)
    assert is_running(pid)


def test_a_mapping_beyond_the_memory_limit_names_the_limit(box):
    start_with_memory_limit(box, "256M")
    source = "char large[1 << 29]; int get(void) { return large[9] + 3; }"
    library = box.compile(source, "liblarge.so")
    in_library = box.compile("int get(void); int main() { return get(); }", "user", library)
    for program in (box.compile(source + "int main() { return get(); }"), in_library):
        assert "build-memory-limit" in box.launch(program, status=None).stderr
        box.launch(program, env=LENIENT, status=3)


def has_lock_open(pid):
    with contextlib.suppress(FileNotFoundError):
        return any(
            os.readlink(fd).endswith("placement.lock") for fd in Path(f"/proc/{pid}/fd").iterdir()
        )
    return False


def test_the_time_limit_ends_a_build(box):
    start_daemon(box, build_time_limit=1)
    with stuck_builds(box):
        assert "build-time-limit" in box.launch(TRUE, status=125).stderr
        wait_until(lambda: not list((box.cache / "work").iterdir()), "the work folder to go")


def test_the_time_limit_names_the_stage_and_lets_no_changed_program_fall_back(box):
    start_daemon(box, build_time_limit=1)
    os.mkfifo(box.dir / "endless.h")
    box.write("hang.c", '#include "endless.h"\n')
    script = box.blueprint(f'(merge {TRUE} (source "c" hang.c))')
    complaint = box.run(script, env=LENIENT, status=125).stderr
    assert "build-time-limit, 1 s, and was stopped while compiling hang.c" in complaint


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_killed_daemon_leaves_no_compiler(box, is_stopped):
    pid = start_daemon(box)
    with rig.endless_build(box) as (waiter, pipe):
        (worker,) = rig.worker_pids(pid)
        os.kill(waiter.pid, signal.SIGSTOP)  # or it would start another daemon
        if is_stopped:
            os.kill(worker, signal.SIGSTOP)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: rig.has_no_reader(pipe), "the compiler to end")
        waiter.kill()
        waiter.communicate()


def test_a_build_that_faults_as_on_a_truncated_input_is_repeated(box):
    box.env["ASAN_OPTIONS"] = box.env.get("ASAN_OPTIONS", "") + ":handle_sigbus=0"
    pid = start_daemon(box)
    with rig.endless_build(box) as (waiter, _):
        (worker,) = rig.worker_pids(pid)
        box.write("ended.h", "int unused;").rename(box.dir / "endless.h")
        os.kill(worker, signal.SIGBUS)
        assert waiter.communicate() == ("", "") and waiter.returncode == 0


def test_a_crash_names_its_stage_and_costs_only_its_request(box):
    pid = start_daemon(box)
    with rig.endless_build(box, env=LENIENT) as (waiter, _):
        (worker,) = rig.worker_pids(pid)
        os.kill(worker, signal.SIGABRT)
        assert "the build worker ended: Aborted, while compiling hang.c" in waiter.communicate()[1]
        assert waiter.returncode == 125
    box.launch(TRUE)
    stats = box.ctl_json("stats")
    assert (stats["failed_builds"], stats["discarded_builds"], stats["fallbacks"]) == (1, 0, 0)
    assert rig.daemon_pid(box) == pid


def test_hits_are_served_during_a_build_and_workers_end_with_the_daemon(box):
    pid = start_daemon(box, max_connections=1)
    box.launch(TRUE)
    with stuck_builds(box), rig.connect(box) as waiter:
        waiter.send(request(FALSE, rig.WAIT))
        (worker,) = wait_until(lambda: rig.worker_pids(pid), "the worker")
        box.launch(TRUE)
        assert "max-connections" in ask(box, request(FALSE, rig.WAIT))[1]
        box.ctl("stop")
        assert rig.answer(waiter) == (rig.REFUSED, "the daemon was stopped")
        wait_until(lambda: not is_running(worker), "the worker to end")


def test_a_background_build_has_low_priority_until_somebody_waits(box):
    pid = start_daemon(box)

    def policies():
        with contextlib.suppress(ProcessLookupError):
            return [os.sched_getscheduler(worker) for worker in rig.worker_pids(pid)]
        return []

    script = box.blueprint(f'(specialize "preinit" {TRUE})')  # a brief build has normal priority
    with stuck_builds(box):
        assert ask(box, request(script))[0] == rig.MISS
        wait_until(lambda: os.SCHED_IDLE in policies(), "a worker of low priority")
        waiter = box.start(box.omos, script)
        wait_until(lambda: os.SCHED_OTHER in policies(), "a worker of normal priority")
    assert waiter.wait() == 0
    assert box.ctl_json("stats")["builds"] == 1


def test_a_launch_that_joins_a_build_does_not_get_what_it_read_earlier(box):
    subject = rig.Versioned(box)
    pid = start_daemon(box)
    with stuck_builds(box):
        first = box.start(box.omos, subject.program)
        (worker,) = wait_until(lambda: rig.worker_pids(pid), "the worker")
        wait_until(lambda: has_lock_open(worker), "the worker to block")
        subject.replace(1)
        second = box.start(box.omos, subject.program)
    assert [first.communicate(), second.communicate()] == [("00000001\n", "")] * 2
    assert box.ctl_json("stats")["discarded_builds"] == 1


def test_a_compiler_that_hangs_ends_with_its_build(box):
    with rig.endless_build(box) as (waiter, writer):
        box.ctl("stop")
        assert waiter.wait() == 125
        readers_gone = select.poll()
        readers_gone.register(writer, select.POLLERR)
        assert readers_gone.poll(120_000)
