"""Which plugins get prelinked, what becomes of their code, and when they are left to ld.so."""

import os
import re
import shutil
import signal
import subprocess
import time

import pytest
from daemon_rig import (
    HARMS,
    await_builds,
    await_exit,
    daemon_pid,
    in_own_mounts,
)
from harness import quoted, require, skip, wait_until, with_fixed_addresses
from plugin_race import race
from plugin_rig import (
    ask,
    host,
    learn_plugins,
    library,
    only_prelinked_plugins,
    plugins_of,
    same_when_prelinked,
)
from procfs import mappings

LEAF = "int value(void) { return 7; }"
# `relay` is one jump through the PLT.
TOP = r"""int value(void);
int relay(void);
asm(".text; .hidden relay; relay: .cfi_startproc; jmp value@PLT; .cfi_endproc");
int run(void) { return relay(); }
"""
LARGE = '.text; .globl run; run: mov $7, %%eax; ret; .skip %d << 20; .section .note.GNU-stack, ""'
SCRIPT = ("open", "./libtop.so", "call", "run")
ANSWERS_LAST = 0.3  # seconds, for which a process keeps what the daemon has told it


@pytest.fixture
def program(box):
    library(box, LEAF, "libleaf.so")
    library(box, TOP, "libtop.so", "-lleaf")
    return host(box)


@pytest.fixture
def learned(box, program):
    assert same_when_prelinked(box, program, *SCRIPT) == "ok\n7\n"
    return program


def resident(box, file, **options):
    process = box.start(box.omos, file, stdin=subprocess.PIPE, **options)
    assert ask(process, "default nothing") == "absent"
    return process


def code_of(process, name):
    """The mapping that holds a function of the last plugin."""
    address = int(ask(process, f"address {name}"), 16)
    return next(each for each in mappings(process.pid) if each.start <= address < each.end)


def is_prelinked(box, process):
    """Opens libtop.so, and tells whether its code is the cache's."""
    assert ask(process, "open ./libtop.so") == "ok"
    assert ask(process, "call run") == "7"
    return code_of(process, "run").path.startswith(f"{box.cache}/regions/")


def test_calls_are_direct_and_no_symbol_is_looked_up(box, learned):
    process = resident(box, learned)
    assert is_prelinked(box, process)
    run, value = (int(ask(process, f"address {name}"), 16) for name in ("run", "value"))
    symbols = box.run(require("nm"), "libtop.so").stdout
    offsets = {name: int(at, 16) for at, name in re.findall(r"(\w+) [tT] (\w+)", symbols)}
    relay = run - offsets["run"] + offsets["relay"]
    with open(f"/proc/{process.pid}/mem", "rb") as memory:
        memory.seek(relay)
        jump = memory.read(5)
    assert jump[0] == 0xE9 and relay + 5 + int.from_bytes(jump[1:], "little", signed=True) == value
    assert plugins_of(box, learned)["libtop.so"]["counts"]["relocations_left"] == 0


def test_relro_is_protected_and_nothing_is_writable_and_executable(box, learned):
    process = resident(box, learned)
    assert is_prelinked(box, process)
    found = mappings(process.pid)
    own = [each.permissions for each in found if each.path.endswith("libtop.so")]
    assert own[-2:] == ["r--p", "rw-p"]
    assert not [each for each in found if each.permissions.startswith("rwx")]


def test_addresses_are_fresh_unless_the_blueprint_fixes_them(box, program):
    script = ("open", "./libtop.so", "address", "run")
    for file, layouts in ((program, 10), (box.blueprint(with_fixed_addresses(program)), 1)):
        learn_plugins(box, lambda file=file: box.launch(file, *script))
        with only_prelinked_plugins(box):
            assert len({box.launch(file, *script).stdout for _ in range(10)}) == layouts


def test_large_code_lies_on_huge_pages_and_leaves_with_its_plugin(box):
    library(box, LARGE % 3, "libtop.so", lang="asm")
    program = host(box)
    same_when_prelinked(box, program, *SCRIPT)
    assert plugins_of(box, program)["libtop.so"]["huge_bytes"] >= 3 << 20
    process = resident(box, program)
    for _ in range(2):
        assert is_prelinked(box, process)
        code = code_of(process, "run")
        assert code.start % (2 << 20) == code.end % (2 << 20) == 0
        assert code.huge_kib > 0 or box.ctl_json("status")["huge_pages"] == "none"
        assert ask(process, "close last") == "0"
        assert not [each for each in mappings(process.pid) if code.start <= each.start < code.end]


def test_a_set_leaves_most_of_the_disk_budget_to_images(box):
    box.env["OMOS_DISK_BUDGET"] = "40M"
    library(box, LARGE % 6, "libtop.so", lang="asm")
    program = host(box)
    same_when_prelinked(box, program, *SCRIPT)
    plugin = plugins_of(box, program)["libtop.so"]
    assert plugin["huge_bytes"] == 0
    assert plugin["left_out"]["hugepages"] == "the set is at its limit of code"


def test_a_new_plugin_that_is_opened_once_orders_no_work(box, program):
    box.launch(program, *SCRIPT)
    await_builds(box)
    stats = box.ctl_json("stats")
    assert (stats["plugin_misses"], stats["plugin_sets"], stats["builds"]) == (1, 0, 1)
    assert "plugins of" not in box.log_tail()
    assert (
        "is new, and has been opened only once" in plugins_of(box, program)["libtop.so"]["reason"]
    )


def test_an_installed_plugin_is_learned_from_one_launch(box):
    path = require("/lib/x86_64-linux-gnu/libresolv.so.2")
    if time.time() - box.dir.joinpath(path).stat().st_ctime < 3700:
        skip("libc was installed a moment ago")
    program = host(box)
    box.launch(program, "open", path)
    await_builds(box)
    assert plugins_of(box, program)["libresolv.so.2"]["prelinked"]


def test_sets_outlast_the_daemon_and_are_counted(box, learned):
    box.ctl("stop")
    assert is_prelinked(box, resident(box, learned))
    stats = box.ctl_json("stats")
    assert (stats["images"], stats["plugin_sets"], stats["plugins"]) == (1, 1, 2)
    assert stats["this_daemon"]["plugin_hits"] == 1
    assert [each["file"] for each in box.ctl_json("ls")["plugin_sets"]] == [str(learned)]
    assert "2 of 2 are prelinked" in box.ctl("explain", learned).stdout
    assert re.search(r"libtop.so +prelinked, \d+ calls direct", box.ctl("show", learned).stdout)
    box.ctl("evict", learned)
    assert box.ctl_json("stats")["plugin_sets"] == 0


def test_a_job_learns_and_uses_plugins(box):
    library(box, LEAF, "libleaf.so")
    library(box, TOP, "libtop.so", "-lleaf")
    job = ("run", "--children", "sh", "-c", f"{host(box)} {' '.join(SCRIPT)}")
    learn_plugins(box, lambda: box.ctl(*job))
    with only_prelinked_plugins(box):
        assert box.ctl(*job).stdout == "ok\n7\n"


def test_a_profile_counts_plugins(box, program):
    profile = box.ctl_json("profile", "sh", "-c", f"{program} {' '.join(SCRIPT)}; true")
    counts = {each["path"]: each["plugins"] for each in profile["programs"]}
    assert counts.pop(str(program)) == 2 and set(counts.values()) == {0}


def test_no_plugins_leaves_them_to_ld_so(box, program):
    file = box.blueprint(f'(specialize "no-plugins" {quoted(program)})')
    for _ in range(3):
        assert box.launch(file, *SCRIPT).stdout == "ok\n7\n"
    assert box.ctl_json("stats")["plugin_misses"] == 0
    assert not is_prelinked(box, resident(box, file))


def test_other_switches_hold_for_plugins_too(box, program):
    file = box.blueprint(
        f'(specialize "no-direct-calls" (specialize "no-concatenate" {quoted(program)}))'
    )
    learn_plugins(box, lambda: box.launch(file, *SCRIPT))
    process = resident(box, file)
    with only_prelinked_plugins(box):
        assert not is_prelinked(box, process)
    own = [each.permissions for each in mappings(process.pid) if each.path.endswith("libtop.so")]
    assert own == ["r--p", "r-xp", "r--p", "r--p", "rw-p"]


@pytest.mark.parametrize("mode", ["open", "lazy", "global", "deep"])
def test_named_plugins_are_prelinked_from_the_first_launch(box, program, mode):
    library(box, "int value(void); int more(void) { return value() + 1; }", "libmore.so", "-lleaf")
    file = box.blueprint(f"(plugins (list libtop.so libmore.so) {quoted(program)})")
    script = f"{mode} ./libtop.so call run {mode} ./libmore.so call more".split()
    with only_prelinked_plugins(box):
        assert box.run(file, *script).stdout == "ok\n7\nok\n8\n"


def test_build_waits_for_named_plugins_and_a_changed_one_is_built_again(box, program):
    file = box.blueprint(f"(plugins (list libtop.so) {quoted(program)})")
    box.ctl("build", file)
    assert box.ctl_json("stats")["plugins"] == 2
    library(box, "int value(void) { return 9; }", "libleaf.so")
    with only_prelinked_plugins(box):
        assert box.run(file, *SCRIPT).stdout == "ok\n9\n"


def test_naming_plugins_changes_no_behaviour(box, program):
    file = box.blueprint(f"(plugins (list libtop.so) {quoted(program)})")
    assert (
        box.run(file, *SCRIPT, env={"OMOS_STRICT": None, "OMOS_DISABLE": "1"}).stdout == "ok\n7\n"
    )
    assert not box.socket.exists()


@pytest.mark.parametrize(
    "operand, problem",
    [("(list absent.so)", "no such file"), ("(list host.c)", "not a shared library"),
     ("(merge host)", "a file's name is expected")],
)  # fmt: skip
def test_a_bad_name_is_an_error(box, program, operand, problem):
    file = box.blueprint(f"(plugins {operand} {quoted(program)})")
    result = box.ctl("check", file, status=None)
    assert (
        result.returncode != 0 and problem in result.stderr and "program.omos:2:" in result.stderr
    )


def test_scripts_share_an_image_and_have_sets_of_their_own(box, program):
    for folder in ("one", "two"):
        library(
            box,
            f"int run(void) {{ return {len(folder) + (folder == 'two')}; }}",
            f"{folder}/libsame.so",
        )
    for folder, value in (("one", 3), ("two", 4), ("one", 3)):
        assert (
            same_when_prelinked(box, program, "open", f"{folder}/libsame.so", "call", "run")
            == f"ok\n{value}\n"
        )
    stats = box.ctl_json("stats")
    assert (stats["images"], stats["plugin_sets"]) == (1, 2)


def test_a_plugin_has_few_sets_however_many_scopes_it_meets(box, program):
    template = library(box, "", "libother.so")
    for number in range(7):
        other = shutil.copy(template, box.dir / f"libother{number}.so")
        learn_plugins(box, lambda other=other: box.launch(program, "global", other, *SCRIPT))
    assert box.ctl_json("stats")["plugin_sets"] == 4


@pytest.mark.parametrize("changed", ["libleaf.so", "libtop.so"])
def test_a_plugin_that_changes_after_the_launch_is_loaded_natively(box, learned, changed):
    process = resident(box, learned)
    assert is_prelinked(box, process)
    assert ask(process, "close last") == "0"
    source = "char pad[9000] = {1}; int before(void) { return 1; }" + LEAF.replace("7", "8")
    library(
        box, source + ("int run(void) { return 8; }" if changed == "libtop.so" else ""), changed
    )
    assert plugins_of(box, learned)[changed]["prelinked"] is False
    assert ask(process, "open ./libtop.so") == "ok"
    assert ask(process, "call run") == "8"


def test_no_replacement_leaves_a_stale_plugin(box):
    assert race(box, replacements=12, learn_every=3) == 4


def test_a_plugin_on_tmpfs_is_left_to_ld_so(box, program):
    script = f"""mount -t tmpfs none memory && cp lib*.so memory && sleep 0.6
        for round in 1 2 3; do omos {program} open memory/libtop.so call run; sleep 0.5; done
        until omosctl show {program} | grep -q 'lies on tmpfs'; do sleep 0.1; done
        omos {program} open memory/libtop.so call run; omosctl stop >/dev/null"""
    (box.dir / "memory").mkdir()
    assert in_own_mounts(box, script, timeout=60).stdout == "ok\n7\n" * 4


def test_once_the_daemon_is_gone_plugins_are_loaded_natively(box, learned):
    early, late = resident(box, learned), resident(box, learned)
    assert is_prelinked(box, early)
    assert ask(early, "close last") == "0"
    pid = daemon_pid(box)
    box.ctl("stop")
    await_exit(pid)
    time.sleep(ANSWERS_LAST)
    assert not is_prelinked(box, early) and not is_prelinked(box, late)
    assert not box.daemon_pids()


def test_a_daemon_that_hangs_holds_up_no_plugin_for_long(box, learned):
    process = resident(box, learned)
    os.kill(daemon_pid(box), signal.SIGSTOP)
    printed, _ = process.communicate("open ./libtop.so close last open ./libtop.so call run", 50)
    assert printed == "ok\n0\nok\n7\n"


def test_a_breakpoint_in_a_prelinked_plugin_is_hit(box, learned):
    require("gdb")
    commands = ["set breakpoint pending on", "break run", "run", "backtrace"]
    options = [word for command in commands for word in ("--ex", command)]
    with only_prelinked_plugins(box):
        printed = box.ctl("debug", "--batch", *options, learned, *SCRIPT).stdout
    assert re.search(r"#0 .* in run \(\) from ./libtop.so", printed)


def test_hundreds_of_global_plugins_are_learned(box, program):
    template = library(box, "", "libother.so")
    copies = [shutil.copy(template, box.dir / f"libother{number}.so") for number in range(400)]
    same_when_prelinked(box, program, *(word for copy in copies for word in ("global", copy)))
    assert box.ctl_json("stats")["plugins"] == 400


@pytest.mark.parametrize("command", ["confine", "drop"])
def test_in_a_sandbox_plugins_are_loaded_natively(box, learned, command):
    if command == "drop" and "NoNewPrivs:\t1" in open("/proc/self/status").read():
        skip("the tests have no privilege left to drop")
    for has_asked in (False, True):
        process = resident(box, learned)
        if has_asked:
            assert is_prelinked(box, process) and ask(process, "close last") == "0"
        if ask(process, f"{command} -") != "0":
            skip("seccomp filters are not available")
        assert not is_prelinked(box, process)


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_cache_costs_only_time(box, learned, harm):
    harm(box)
    assert box.launch(learned, *SCRIPT).stdout == "ok\n7\n"
    wait_until(lambda: is_prelinked(box, resident(box, learned)) or time.sleep(0.4), "a new set")


def test_a_restarted_daemon_has_the_settings_of_the_launch(box):
    script = f"""import os, subprocess
subprocess.run([{str(box.omosctl)!r}, "stop"], check=True)
del os.environ["OMOS_CACHE_DIR"], os.environ["OMOS_SOCKET"]
import sqlite3"""
    box.run(box.blueprint(f'(forbid "^sqlite3_open" {require("/usr/bin/python3")})'), "-c", script)
    assert box.ctl_json("status")["cache"] == str(box.cache)


def test_a_changed_plugin_that_is_loaded_needs_no_daemon_under_another_name(box, program):
    process = resident(box, box.blueprint(f'(forbid "^value$" {quoted(program)})'))
    assert ask(process, "open ./libleaf.so") == "ok"
    if ask(process, "confine pread") != "0":
        skip("seccomp filters are not available")
    assert ask(process, f"loaded {box.dir}/./libleaf.so") == "loaded"
    assert "omos must change this library" not in ask(process, "open ./libtop.so")


def test_only_the_chosen_program_of_a_multiplex_changes_its_plugins(box, program):
    guarded = f'(forbid "^value$" {quoted(program)})'
    both = box.blueprint(f"(multiplex (list plain {quoted(program)}) (list guarded {guarded}))")
    script = ("open", "./libleaf.so", "call", "value")
    assert box.run(both, "plain", *script).stdout == box.run(program, *script).stdout
    stopped = box.run(both, "guarded", *script, status=None)
    assert stopped.returncode != 0 and "value" in stopped.stderr
