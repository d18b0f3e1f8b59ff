"""The very next launch sees each change that would change what execve does."""

import os
import shlex
import shutil

import pytest
from daemon_rig import await_settled
from harness import quoted, require, skip, wait_until
from probes import main_of, probe
from replacement_race import Race

PRINTER = '#include <stdio.h>\nint value(void);\nint main() { printf("%d", value()); }'


def library(box, value, name):
    source = f"int value(void) {{ return {value}; }}"
    return box.compile(source, name, "-Wl,-soname,libvalue.so")


def printer(box, *folders):
    """A program that prints 1, with the folders on its run path before that of its library."""
    path = ":".join(str(box.dir / folder) for folder in (*folders, "last"))
    return box.compile(
        PRINTER, "program", library(box, 1, "last/libvalue.so"), f"-Wl,-rpath,{path}"
    )


def seen(box, program, **options):
    """What a launch prints that may fall back, and then one that may not."""
    env = options.pop("env", {})
    box.same_as_native(program, env=env | {"OMOS_STRICT": None}, **options)
    return int(box.same_as_native(program, env=env, **options).stdout)


def test_library_of_equal_size_and_mtime(shared_box):
    program, target = printer(shared_box), shared_box.dir / "last/libvalue.so"
    before = target.stat()
    assert seen(shared_box, program) == 1
    target.write_bytes(library(shared_box, 2, "other/libvalue.so").read_bytes())
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert target.stat().st_size == before.st_size
    assert seen(shared_box, program) == 2


@pytest.mark.parametrize("place", ["present", "absent/deep", "present/glibc-hwcaps/x86-64-v2"])
def test_library_added_earlier_on_the_search_path(shared_box, place):
    (shared_box.dir / "present").mkdir()
    program = printer(shared_box, "present", "absent/deep")
    assert seen(shared_box, program) == 1
    added = library(shared_box, 2, f"{place}/libvalue.so")
    assert seen(shared_box, program) == 2
    added.unlink()
    assert seen(shared_box, program) == 1


def test_search_folder_that_appears_for_dlopen(shared_box):
    source = '#include <dlfcn.h>\nint main() { return !dlopen("libvalue.so", RTLD_NOW); }'
    program = shared_box.compile(source, "program", f"-Wl,-rpath,{shared_box.dir}/later")
    shared_box.same_as_native(program, status=1)
    library(shared_box, 2, "later/libvalue.so")
    shared_box.same_as_native(program)


@pytest.mark.parametrize("link", ["current", "current/libvalue.so"], ids=["folder", "file"])
def test_changed_link_to_a_library(shared_box, link):
    program, path = printer(shared_box, "current"), shared_box.dir / link
    path.parent.mkdir(exist_ok=True)
    files = {value: library(shared_box, value, f"{value}/libvalue.so") for value in (2, 3)}
    for value in (2, 3, 2):
        path.unlink(missing_ok=True)
        path.symlink_to(files[value] if "/" in link else files[value].parent)
        assert seen(shared_box, program) == value


def test_changed_executable_link_and_blueprint(shared_box):
    box, link = shared_box, shared_box.dir / "link"
    three, four = (box.compile(f"int main() {{ return {n}; }}", f"p{n}") for n in (3, 4))
    script = box.blueprint(quoted(link))
    for target, status in ((three, 3), (four, 4)):
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        box.run(script, status=status)
    box.compile("int main() { return 5; }", "p4")
    box.run(script, status=5)
    box.run(box.blueprint(quoted(three)), status=3)


def test_edited_header(shared_box):
    shared_box.write("main.c", '#include "status.h"\nint main() { return STATUS; }\n')
    script = shared_box.blueprint('(merge /lib/crt0.o (source "c" main.c) /lib/libc)')
    for status in (3, 4):
        shared_box.write("status.h", f"#define STATUS {status}\n")
        shared_box.run(script, status=status)


def test_preload_and_library_path(shared_box):
    program = printer(shared_box)
    other = library(shared_box, 2, "other/libvalue.so")
    preload = shared_box.compile("int value(void) { return 3; }", "preload.so")
    assert seen(shared_box, program) == 1
    assert seen(shared_box, program, env={"LD_LIBRARY_PATH": other.parent}) == 2
    assert seen(shared_box, program, env={"LD_PRELOAD": preload}) == 3
    shared_box.compile("int value(void) { return 4; }", "preload.so")
    assert seen(shared_box, program, env={"LD_PRELOAD": preload}) == 4
    assert seen(shared_box, program) == 1


def test_ld_so_warns_of_an_absent_preload_each_time(shared_box):
    program, env = printer(shared_box), {"LD_PRELOAD": "absent.so"}
    shared_box.launch(program, env=env, status=None)
    assert shared_box.same_as_native(program, env=env | {"OMOS_STRICT": None}).stderr


@pytest.mark.parametrize(
    "setting", ["LD_LIBRARY_PATH=.", "LD_LIBRARY_PATH=:", "LD_PRELOAD=./libvalue.so"]
)
def test_paths_relative_to_the_working_folder(shared_box, setting):
    program, env = printer(shared_box), dict([setting.split("=")])
    folders = {n: library(shared_box, n, f"{n}/libvalue.so").parent for n in (2, 3)}
    for value in (2, 3, 2):
        assert seen(shared_box, program, env=env, cwd=folders[value]) == value


def test_script_from_other_and_removed_folders(shared_box):
    printer(shared_box)
    script = shared_box.blueprint("program")
    elsewhere = shared_box.compile("int main() { return 9; }", "elsewhere/program").parent
    assert shared_box.run(f"../{script.name}", cwd=elsewhere).stdout == "1"
    assert shared_box.run("sh", "-c", f"mkdir gone; cd gone; rmdir ../gone; {script}").stdout == "1"


def in_namespace(box, script, **options):
    unshare = [require("unshare"), "--mount"] + (["--map-root-user"] if os.geteuid() else [])
    if box.run(*unshare, "mount", "--bind", box.home, box.home, status=None).returncode:
        skip("mount namespaces are denied")
    return box.run(*unshare, "sh", "-ec", script, **options).stdout


def test_other_mount_namespace(box):
    program = printer(box)
    library(box, 2, "other/libvalue.so")
    assert seen(box, program) == 1
    launch = shlex.join([str(box.omos), str(program)])
    script = f"mount --bind other last; {launch}; {launch}"
    assert in_namespace(box, script, env={"OMOS_STRICT": None}) == "22"
    assert seen(box, program) == 1


def test_library_mounted_over_beside_the_daemon(box):
    launch = shlex.join([str(box.omos), str(printer(box))])
    library(box, 2, "other/libvalue.so")
    assert in_namespace(box, f"{launch}; mount --bind other last; {launch}") == "12"


def test_chroot(box):
    """The root holds only a static program, at the path of one that has an image outside."""
    outside = box.compile("int main() { return 3; }")
    box.launch(outside, status=3)
    box.compile("int main() { return 4; }", f"root{outside}", "-static")
    box.write("root/omos", box.omos.read_bytes(), 0o755)
    sockets = f"root{box.socket.parent}"
    script = f"mkdir {sockets}; mount --bind {box.socket.parent} {sockets};"
    script += f"chroot root /omos {outside} || echo $?"
    assert in_namespace(box, script, env={"OMOS_STRICT": None}) == "4\n"


def test_images_survive_a_restart_but_not_a_change_meanwhile(box):
    program = printer(box)
    box.launch(program)
    box.ctl("stop")
    box.ctl("start")
    before = box.ctl_json("stats")
    assert box.launch(program).stdout == "1"
    after = box.ctl_json("stats")
    assert (after["builds"], after["hits"]) == (before["builds"], before["hits"] + 1)
    box.kill_daemons()
    library(box, 2, "last/libvalue.so")
    assert seen(box, program) == 2


def test_an_upgrade_is_rebuilt_without_a_launch(box):
    program = printer(box)
    box.launch(program)
    builds = box.ctl_json("stats")["builds"]
    library(box, 2, "new/libvalue.so").rename(box.dir / "last/libvalue.so")
    wait_until(lambda: box.ctl_json("stats")["builds"] > builds, "the rebuild")
    assert seen(box, program) == 2


def test_replacement_race(box):
    assert Race(box).run(20) > 20, "nothing was launched during the replacements"


def test_link_moved_to_a_copy_of_the_same_executable(shared_box):
    body = 'printf("%s %d", realpath("/proc/self/exe", NULL), !dlopen("$ORIGIN/plugin.so", 1));'
    first = probe(shared_box, main_of(body), "first/program")
    second = shared_box.write("second/program", first.read_bytes(), 0o755)
    probe(shared_box, "int unused;", "second/plugin.so")
    link = shared_box.dir / "link"
    for target in (first, second):
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        shared_box.same_as_native(link)


def test_folder_moved_and_left_behind_as_a_link(shared_box):
    """The file, with all its attributes, stays the same; only its real path changes."""
    box = shared_box
    program = probe(box, main_of('puts(realpath("/proc/self/exe", NULL));'), "old/bin/program")
    await_settled(program, lambda: box.same_as_native(program))
    (box.dir / "old").rename(box.dir / "new")
    (box.dir / "old").symlink_to("new")
    assert box.same_as_native(program).stdout == f"{box.dir}/new/bin/program\n"


def test_two_names_of_one_library_that_become_two_files(shared_box):
    source = '__attribute__((constructor)) static void start(void) { puts("constructed"); }'
    one, two = (probe(shared_box, source, name) for name in ("one.so", "two.so"))
    program = probe(shared_box, main_of(""), "program", one, two)
    for copies in (1, 2, 1):
        two.unlink()
        (os.link if copies == 1 else shutil.copy)(one, two)
        assert shared_box.same_as_native(program).stdout == "constructed\n" * copies


def test_library_that_becomes_unreadable(user_box):
    program, earlier = printer(user_box, "first"), library(user_box, 2, "first/libvalue.so")
    for mode, value in ((0o755, 2), (0, 1), (0o755, 2)):
        earlier.chmod(mode)
        assert seen(user_box, program) == value
