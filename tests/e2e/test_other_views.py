"""A launch gets the files that it would get natively, where the daemon sees other ones."""

import os
import shlex

import daemon_rig as rig
import pytest
from daemon_rig import LENIENT, Versioned
from harness import require, skip, wait_until
from probes import confinement

GROUP = 4242


def launch_twice(box, *prefix, **options):
    """What the program prints when it may fall back, before and after any build that this orders."""
    command = *prefix, box.omos, box.dir / "program"
    options["env"] = LENIENT | options.get("env", {})
    first = box.run(*command, **options).stdout
    rig.await_builds(box)
    assert box.run(*command, **options).stdout == first
    return int(first)


@pytest.fixture
def two_users(user_box):
    if not user_box.user:
        skip("only root can hand out groups")
    return user_box


def close_to_others(path, mode):
    os.chown(path, 0, GROUP)
    path.chmod(mode)


@pytest.mark.parametrize("closed", ["folder", "file"])
@pytest.mark.parametrize("member", ["caller", "daemon"])
def test_a_library_that_only_a_group_may_read(two_users, member, closed):
    box = two_users
    subject = Versioned(box)
    earlier = box.write("earlier/libversion.so", subject.content(2))
    close_to_others(earlier.parent if closed == "folder" else earlier, 0o750)
    inside, outside = {"extra_groups": [GROUP]}, {"extra_groups": []}
    caller, daemon = (inside, outside) if member == "caller" else (outside, inside)
    native = int(box.run(subject.program, **caller).stdout)
    assert subject.launch(**daemon) == 2 - native
    assert launch_twice(box, **caller) == native
    wait_until(lambda: box.ctl_json("stats")["fallbacks"] == 2, "the fallbacks to be counted")
    assert box.ctl_json("stats")["hits"] == 0

    complaint = box.launch(subject.program, status=125, **caller).stderr
    assert str(earlier.parent) in complaint and "omosctl stop" in complaint
    box.ctl("stop")
    assert subject.launch(**caller) == native


def test_a_program_that_only_a_group_may_execute(two_users):
    program = two_users.compile("int main() { return 3; }")
    close_to_others(program, 0o754)
    two_users.launch(program, status=3, extra_groups=[GROUP])
    assert "Permission denied" in two_users.launch(program, status=126, env=LENIENT).stderr


def test_a_lack_of_descriptors_is_not_taken_for_another_view(box):
    subject = Versioned(box)
    subject.library.chmod(0o700)
    subject.launch()
    limited = "sh", "-c", 'ulimit -n "$0"; exec "$@"'
    results = [
        box.run(*limited, str(n), box.omos, subject.program, status=None) for n in range(5, 12)
    ]
    assert {result.stderr.rpartition(": ")[2] for result in results} == {
        "the process may not open enough files\n",
        "",
    }


def test_a_blueprint_that_the_daemon_may_not_read_says_so(two_users):
    script = two_users.blueprint("(merge /usr/bin/true)", "closed/program.omos")
    close_to_others(script.parent, 0o750)
    rig.start_daemon(two_users)
    complaint = two_users.run(script, status=127, extra_groups=[GROUP]).stderr
    assert f"the daemon may not read {script}" in complaint and "omosctl stop" in complaint


def test_a_library_that_the_callers_sandbox_hides(box):
    subject = Versioned(box)
    box.write("earlier/libversion.so", subject.content(2))
    source = """
        #define _GNU_SOURCE
        #include <fcntl.h>
        #include <linux/landlock.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(int count, char** words) {  // FOLDER... -- COMMAND...
          struct landlock_ruleset_attr handled = {LANDLOCK_ACCESS_FS_READ_FILE};
          int rules = syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
          while (**++words != '-') {
            struct landlock_path_beneath_attr rule = {handled.handled_access_fs, open(*words, O_PATH)};
            syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
          }
          prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
          return syscall(SYS_landlock_restrict_self, rules, 0) || execv(words[1], words + 1);
        }"""
    allowed = "/usr", "/etc", box.prefix, subject.program, subject.library
    confined = box.compile(source, "confine"), *allowed, "--"
    if box.run(*confined, "/bin/true", status=None).returncode != 0:
        skip("this kernel has no Landlock")
    assert subject.launch() == 2
    assert launch_twice(box, *confined) == int(box.run(*confined, subject.program).stdout) == 0


# Each leaves the shell in a folder from which ../mine is the library's.
DEEP = "for i in $(seq 30); do mkdir -p $long; cd -P $long; done"
PLACES = {
    "removed": "mkdir gone; cd gone; rmdir ../gone",
    "too deep": f"top=$PWD; long={'x' * 200}; {DEEP}; ln -sfn $top/mine ../mine",
}


@pytest.mark.parametrize("place", PLACES)
def test_a_relative_search_path_in_a_folder_without_a_path(box, place):
    subject = Versioned(box)
    box.write("mine/libversion.so", subject.content(2))
    assert subject.launch() == 0
    there = "bash", "-ec", f'{PLACES[place]}; LD_LIBRARY_PATH=../mine exec "$@"', "bash"
    native = box.run(*there, subject.program, status=None)  # ld.so itself may fail so deep down
    assert native.stdout != f"{0:08}\n"
    for _ in range(2):
        result = box.run(*there, box.omos, subject.program, env=LENIENT, status=native.returncode)
        assert result.stdout == native.stdout
        rig.await_builds(box)
    assert "working folder" in box.run(*there, box.omos, subject.program, status=125).stderr


def test_a_relative_search_path_in_a_folder_that_is_closed_from_above(two_users):
    box = two_users
    subject = Versioned(box)
    folder = box.write("closed/open/libversion.so", subject.content(2)).parent
    close_to_others(folder.parent, 0o700)
    assert subject.launch() == 0
    # The folder is entered before the user is changed.
    assert launch_twice(box, cwd=folder, env={"LD_LIBRARY_PATH": "."}) == 2


def test_a_working_folder_that_is_mounted_over(box):
    subject = Versioned(box)
    box.write("under/libversion.so", subject.content(2))
    box.write("over/libversion.so", subject.content(3))
    box.compile('int main() { __builtin_puts("under"); }', "under/tool")
    box.compile('int main() { __builtin_puts("over"); }', "over/tool")
    script = f"""
        cd under; mount --bind ../over .; export LD_LIBRARY_PATH=.
        (cd {box.dir}/under; omos {subject.program}; omos ./tool)
        unset OMOS_STRICT; omos {subject.program}; omos ./tool"""
    assert rig.in_own_mounts(box, script).stdout.split() == [f"{3:08}", "over", f"{2:08}", "under"]


@pytest.mark.parametrize("target", ["/proc/self/cwd", "/proc/thread-self/cwd", "/dev/fd/9"])
def test_a_run_path_that_leads_into_the_callers_proc(box, target):
    subject = Versioned(box)
    (box.dir / "earlier").symlink_to(target)
    folder = box.write("mine/libversion.so", subject.content(2)).parent
    there = "sh", "-c", 'exec 9<. "$@"', "sh"
    rig.start_daemon(box)
    assert launch_twice(box, *there) == 0
    assert launch_twice(box, *there, cwd=folder) == 2
    assert "link in /proc" in box.launch(subject.program, status=125).stderr
    assert box.ctl_json("stats")["builds"] == 1


@pytest.mark.parametrize(
    "setting",
    ["LD_LIBRARY_PATH=/x:/proc/self/cwd", "LD_PRELOAD=/dev/fd/9", "LD_PRELOAD=/dev/stdin"],
)
def test_a_variable_that_leads_into_the_callers_proc(box, setting):
    subject = Versioned(box)
    box.write("libversion.so", subject.content(2))
    there = "sh", "-c", 'exec 9<libversion.so <libversion.so env "$@"', "sh", setting
    rig.start_daemon(box)
    assert launch_twice(box, *there) == 2
    assert "link in /proc" in box.run(*there, box.omos, subject.program, status=125).stderr


def test_a_mount_namespace_that_the_kernel_does_not_tell_apart(box):
    subject = Versioned(box)
    box.write("other/libversion.so", subject.content(2))
    without_statx = confinement(box, "SYS_statx", "ENOSYS")
    launch = shlex.join(map(str, [without_statx, box.omos, subject.program]))
    assert int(box.run("sh", "-c", launch).stdout) == 0
    script = f"mount --bind other lib; {launch}"
    assert int(rig.in_own_mounts(box, script, env=LENIENT).stdout) == 2


def test_a_chroot_into_another_subvolume(box):
    if os.geteuid() != 0 or "btrfs" not in open("/proc/filesystems").read():
        skip("this needs root and btrfs")
    os.truncate(box.write("disk", ""), 120 << 20)
    box.run(require("mkfs.btrfs"), "-q", "disk")
    for number in (1, 2):
        box.compile(f'int main() {{ __builtin_puts("{number}"); }}', f"program{number}")
    script = f"""
        mkdir mnt; mount -o loop disk mnt
        for n in 1 2; do
          btrfs -q subvolume create mnt/$n; cp program$n mnt/$n/program; cp -P /bin /lib /lib64 mnt/$n
          for folder in /usr /etc /dev /proc {box.prefix} {box.home}; do
            mkdir -p mnt/$n$folder; mount --rbind $folder mnt/$n$folder
          done
        done
        for n in 1 2 1; do chroot mnt/$n omos /program; done
        for n in 1 2; do chroot mnt/$n omosctl stop >/dev/null; done"""
    variables = {"OMOS_SOCKET": None, "OMOS_CACHE_DIR": None, "XDG_RUNTIME_DIR": box.home}
    assert rig.in_own_mounts(box, script, env=variables).stdout == "1\n2\n1\n"


def test_libomos_checks_the_inputs_too(two_users):
    box = two_users
    source = """#include <omos.h>
        #include <stdio.h>
        int main() {
          struct omos_error error;
          struct omos_module* module = omos_load("/value", 0, &error);
          if (module) printf("%d", *(int*)omos_symbol(module, "value", 0)); else puts(error.message);
        }"""
    flags = f"-I{box.prefix}/include", f"-L{box.prefix}/lib", f"-Wl,-rpath,{box.prefix}/lib"
    program = box.compile(source, "client", *flags, "-lomos")
    for value, root in enumerate(("closed", "open")):
        box.write(f"{root}/value.omos", f'(source "c" "int value = {value};")')
    close_to_others(box.dir / "closed", 0o750)
    variables = {"OMOS_PATH": f"{box.dir}/closed:{box.dir}/open"}
    assert box.run(program, env=variables).stdout == "1"
    assert "not the same" in box.run(program, env=variables, extra_groups=[GROUP]).stdout
    box.write("open/value.omos", '(source "c" "int value = 7;")')
    assert box.run(program, env=variables).stdout == "7"


def test_more_inputs_than_a_message_holds_are_all_checked(box):
    names = [f"{'long' * 40}/{number}.h" for number in range(1200)]
    for name in names:
        box.write(name, "+ 0\n")
    includes = "".join(f'#include "{name}"\n' for name in names)
    box.write("main.c", f"int main() {{ return 3\n{includes}; }}\n")
    script = box.blueprint('(merge /lib/crt0.o (source "c" main.c) /lib/libc)')
    box.run(script, status=3)
    rig.await_settled(box.dir / "main.c", lambda: box.run(script, status=3))
    box.write(max(names), "+ 1\n")
    box.run(script, status=4)


def test_a_name_resolves_by_the_callers_configuration_folder(box):
    for status, folder in enumerate(("daemon", "caller"), 3):
        text = f'(merge /lib/crt0.o (source "c" "int main() {{ return {status}; }}") /lib/libc)'
        box.write(f"{folder}/omos/blueprints/mine.omos", text)
    box.run(box.omosd, env={"XDG_CONFIG_HOME": box.dir / "daemon"})
    script, caller = box.blueprint("/mine"), {"XDG_CONFIG_HOME": box.dir / "caller"}
    box.ctl("build", script, env=caller)
    box.run(script, status=4, env=caller)
    assert box.ctl_json("stats")["builds"] == 1
    assert "caller/omos" in box.ctl("graph", script, env=caller).stdout
    box.run(script, status=127)
    box.ctl("check", script, status=127)


def test_callers_with_different_homes_share_an_image(box):
    for home in (box.home, box.dir, "/absent"):
        box.launch("/usr/bin/true", env={"HOME": home})
    assert box.ctl_json("stats")["builds"] == 1


def test_a_relative_runtime_folder_is_not_used(box):
    (box.dir / "relative").mkdir()
    variables = {"OMOS_SOCKET": None, "XDG_RUNTIME_DIR": "relative"}
    socket = box.ctl("config", "socket", env=variables).stdout
    assert socket.startswith(f"/tmp/omos-{os.geteuid()}/")
