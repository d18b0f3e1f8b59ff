"""What the daemon spends stays bounded, and limits that it inherits hold nobody else back."""

import resource
import signal
from pathlib import Path

import daemon_rig as rig
import pytest
from daemon_rig import LENIENT, start_daemon
from harness import skip, wait_until

TRUE = "/usr/bin/true"
FAKE_ID = (
    '(interpose "^geteuid$" (source "c" "unsigned geteuid(void) { return 4242; }") /usr/bin/id)'
)


def launch_and_let_build(box, *arguments, env=None, **options):
    box.launch(*arguments, env=LENIENT | (env or {}), **options)
    rig.await_builds(box)


def large_program(box, number):
    box.write(
        "large.c", f"const char t[2 << 20] = {{{number}}}; int main(int n) {{ return t[n - 1]; }}"
    )
    return box.blueprint('(merge /lib/crt0.o (source "c" large.c) /lib/libc)')


@pytest.mark.parametrize("is_edited", [False, True])
def test_the_disk_budget_holds_while_a_build_runs(box, is_edited):
    budget = 24 << 20
    start_daemon(box, disk_budget=budget)
    with rig.endless_build(box):
        for number in range(12):
            script = large_program(box, number)
            box.run(script if is_edited else script.rename(f"{script}{number}"), status=number)
            box.ctl("stats")  # a relinked program does not wait for the trimming
            files = [*box.cache.glob("regions/*"), *box.cache.glob("state/derived/*.*")]
            assert sum(file.stat().st_size for file in files) <= budget


def test_a_build_whose_derived_files_are_trimmed_is_repeated(box):
    start_daemon(box)
    with rig.stuck_builds(box):
        waiter = box.start(large_program(box, 7))
        wait_until(lambda: list(box.cache.glob("state/derived/*.linked")), "the link")
        box.ctl("gc")
        assert not list(box.cache.glob("state/derived/*.linked"))
    assert waiter.wait() == 7
    assert box.ctl_json("stats")["discarded_builds"] == 1


def test_a_working_set_above_the_budget_is_not_built_again_and_again(box):
    config = box.write(box.home / ".config/omos/config", "disk-budget = 1\n")
    programs = [box.write(name, Path(TRUE).read_bytes(), 0o755) for name in "abc"]
    start_daemon(box)
    for program in programs * 4:
        launch_and_let_build(box, program)
    stats = box.ctl_json("stats")
    assert (stats["builds"], stats["hits"]) == (3, 3)
    assert "disk-budget" in box.ctl_json("explain", programs[0])["last_launch"]["message"]

    config.write_text("")
    rig.await_builds(box)
    for program in programs:
        launch_and_let_build(box, program)
    assert rig.cached_files(box) == ["a", "b", "c"]


@pytest.mark.parametrize("varies", ["variable", "folder"])
def test_keys_that_never_recur_stop_ordering_builds(box, varies):
    def launch(number):
        folder = box.write(f"{number}/file", "").parent
        path = folder if varies == "variable" else "/absent:"
        launch_and_let_build(box, TRUE, cwd=folder, env={"LD_LIBRARY_PATH": path})

    start_daemon(box)
    for number in range(30):
        launch(number)
    assert box.ctl_json("stats")["builds"] == 8
    for _ in range(3):
        launch(30)
    stats = box.ctl_json("stats")
    assert (stats["builds"], stats["hits"]) == (9, 1)


def limited(which, value):
    return {"preexec_fn": lambda: resource.setrlimit(which, (value, value))}


def test_many_images_fit_in_few_descriptors(box):
    """They share their regions, but each has a list of inputs of its own."""
    box.start(box.omosd, "--foreground", **limited(resource.RLIMIT_NOFILE, 64))
    wait_until(box.socket.exists, "the daemon")
    scripts = [box.blueprint(TRUE, f"{number}.omos") for number in range(60)]
    for script in scripts * 2:
        box.run(script)
    assert box.ctl_json("stats")["hits"] == len(scripts)


def test_a_daemon_that_cannot_start_its_threads_leaves(box):
    if rig.is_sanitized(start_daemon(box)):
        skip("AddressSanitizer needs more than these limits")
    box.ctl("stop")
    # Each thread's stack counts as data, so this is room for some threads and not for all.
    room = limited(resource.RLIMIT_DATA, 20 << 20)
    assert (
        "cannot start its threads" in box.run(box.omosd, "--foreground", status=125, **room).stderr
    )
    assert not box.socket.exists()
    box.launch(TRUE, env=LENIENT, **room)
    box.launch(TRUE)


def test_a_daemon_with_inherited_limits_makes_way_for_a_freer_client(box):
    small_files = limited(resource.RLIMIT_FSIZE, 1 << 20)
    box.run(box.omosd, **small_files)
    pid = rig.daemon_pid(box)
    box.launch(TRUE, env=LENIENT, **small_files)
    assert rig.daemon_pid(box) == pid
    assert box.run(box.blueprint(FAKE_ID), "-u").stdout == "4242\n"


def test_one_that_has_to_stay_names_its_limit_and_the_remedy(box):
    daemon = box.start(box.omosd, "--foreground", **limited(resource.RLIMIT_FSIZE, 1 << 20))
    wait_until(box.socket.exists, "the daemon")
    script = box.blueprint(FAKE_ID)
    for result in (box.run(script, status=None), box.ctl("build", script, status=None)):
        assert "ulimit -f" in result.stderr and "omosctl stop" in result.stderr
    daemon.send_signal(signal.SIGTERM)
    assert daemon.wait() == 0


def test_the_daemon_shows_none_of_the_variables_that_it_drops(box):
    box.launch(TRUE, env={"SECRET_OF_THE_STARTER": "hunter2"})
    assert b"hunter2" not in Path(f"/proc/{rig.daemon_pid(box)}/environ").read_bytes()
