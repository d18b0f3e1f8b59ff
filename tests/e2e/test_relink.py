"""A program of objects that is being edited runs from a linked file, which a worker patches."""

import itertools
import os
import pty
import re
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from daemon_rig import await_builds, delete_cache, has_no_reader, start_daemon
from harness import is_running, require, skip, wait_until

MAIN = r"""
#include <stdio.h>
int value(void);
int main(int count, char **arguments) {
  if (count > 1) puts("waiting"), fflush(stdout), getchar();
  printf("%d\n", value());
}
"""


def returning(number):
    return f"int value(void) {{ return {number}; }}"


class Edited:
    """A blueprint of main.o and value.o, whose worker has made its first link."""

    def __init__(
        self,
        box,
        source=None,
        *flags,
        main=MAIN,
        modules="value.o /lib/libc",
        lang="c",
        around="%s",
    ):
        self.box, self.flags, self.lang = box, ("-O1", "-fPIC", *flags), lang
        box.compile(main, "main.o", *self.flags)
        self.script = box.blueprint(around % f"(merge /lib/crt0.o main.o {modules})", "app")
        source = source or returning(0)
        for text in (f"{source}\nint only_at_first;", source):
            self.write(text)
            self.run()

    def write(self, source):
        self.box.compile(source, "value.o", *self.flags, lang=self.lang)

    def run(self, **options):
        return self.box.run(self.script, **options).stdout

    def counts(self):
        stats = self.box.ctl_json("stats")
        return stats["patches"], stats["relinks"]

    def edit(self, source, how="patched"):
        """Returns what the program prints after it."""
        patches, relinks = self.counts()
        self.write(source)
        output = self.run()
        wanted = (patches + 1, relinks) if how == "patched" else (patches, relinks + 1)
        assert self.counts() == wanted, self.box.log_tail(3)
        return output

    def worker(self):
        pids = self.box.daemon_pids()
        (pid,) = (p for p in pids if b"--relinker" in Path(f"/proc/{p}/cmdline").read_bytes())
        return pid

    def file(self):
        return max(self.box.cache.glob("work/*/*/app"), key=lambda path: path.stat().st_mtime_ns)

    def start(self):
        process = self.box.start(self.script, "wait", stdin=subprocess.PIPE)
        assert process.stdout.readline() == "waiting\n"
        return process


def long_sum(terms):
    steps = "".join(f"sum += {term};" for term in range(terms))
    return f"int value(void) {{ volatile int sum = 0; {steps} return sum; }}"


READS = "int value(void) { return *(volatile int *)&number; }"
ATOI = 'int atoi(const char *); int value(void) { char *volatile text = "%d"; return atoi(text); }'
STARTS = "static int n; __attribute__((constructor)) static void start(void) { n = %d; }"
STARTS += "int value(void) { return n; }"


@pytest.mark.parametrize(
    ("before", "after", "expected", "how"),
    [
        (f"int number = 1; {READS}", f"int number = 2; {READS}", 2, "patched"),
        (f"int number = 1; {READS}", f"int number; {READS}", 0, "patched"),
        (f"__thread int number = 1; {READS}", f"__thread int number = 2; {READS}", 2, "patched"),
        (long_sum(2), long_sum(500), 124750, "patched"),
        (returning(1), ATOI % 7, 7, "patched"),
        (STARTS % 1, STARTS % 2, 2, "patched"),
        (returning(1), STARTS % 3, 3, "linked"),
        (returning(1), f"__thread int number = 4; {READS}", 4, "linked"),
        (long_sum(2), f"char large[1 << 20] = {{5}}; {returning('large[0]')}", 5, "linked"),
    ],
    ids=range(9),
)
def test_the_next_launch_runs_the_new_code(box, before, after, expected, how):
    program = Edited(box, before)
    first = program.run()
    assert program.edit(after, how) == f"{expected}\n"
    program.write(before)
    assert program.run() == first


def test_references_follow_symbols_that_move(box):
    main = r"""
    #include <stdio.h>
    extern __thread int first, second;
    extern int table[];
    int value(void), (*pointer)(void) = value, *entry = &table[1];
    int main(void) { printf("%d %d %d %d %d\n", value(), pointer(), *entry, first, second); }
    """
    old = f"__thread int first = 1; __thread int second = 2; int table[2] = {{0, 3}}; {long_sum(2)}"
    new = (
        f"__thread int second = 5; __thread int first = 4; int table[99] = {{0, 6}}; {long_sum(99)}"
    )
    program = Edited(box, old, "-fno-toplevel-reorder", main=main)
    assert program.edit(new) == "4851 4851 6 4 5\n"


def test_a_static_program(box):
    program = Edited(box, modules="value.o /lib/libc-static")
    assert program.edit(long_sum(100)) == "4950\n"


@pytest.mark.parametrize("letters", ["rcs", "rcsT"])
def test_a_changed_member(box, letters):
    box.compile("int unused(void) { return 1; }", "unused.o")

    class InArchive(Edited):
        def write(self, source):
            super().write(source)
            box.run("ar", letters, "both.a", "unused.o", "value.o")

    program = InArchive(box, modules="both.a /lib/libc")
    assert program.edit(long_sum(100)) == "4950\n"
    box.compile(returning(9), "unused.o")  # which now comes first
    assert program.edit(returning(2), "linked") == "9\n"


def test_an_edit_that_keeps_the_size_and_the_time(box):
    program = Edited(box, returning(0x1234_5600))
    file = box.dir / "value.o"
    original, times = file.read_bytes(), (file.stat().st_atime_ns, file.stat().st_mtime_ns)
    with file.open("r+b", buffering=0) as opened:
        for number in range(1, 50):
            os.pwrite(opened.fileno(), bytes([number]), original.index(b"\0\x56\x34\x12"))
            os.utime(file, ns=times)
            assert program.run() == f"{0x1234_5600 + number}\n"


def test_a_link_or_a_folder_that_leads_elsewhere(box):
    for number in (1, 2, 3):
        box.compile(returning(number), f"v{number}/value.o", "-fPIC")
    (box.dir / "current").symlink_to("v1")
    box.compile(MAIN, "main.o", "-fPIC")
    script = box.blueprint("(merge /lib/crt0.o main.o current/value.o /lib/libc)")
    for number in (1, 2, 3, 1):
        (box.dir / "current").unlink()
        (box.dir / "current").symlink_to(f"v{number}")
        assert box.run(script).stdout == f"{number}\n"
    (box.dir / "v1").rename(box.dir / "old")
    assert "no such file" in box.run(script, status=127).stderr
    (box.dir / "v3").rename(box.dir / "v1")
    assert box.run(script).stdout == "3\n"


def test_an_edit_during_the_relink(box):
    program = Edited(box, returning(0x1234_0000))
    original = (box.dir / "value.o").read_bytes()
    latest, is_done = [0], threading.Event()

    def keep_editing():
        while not is_done.wait(0.001):
            number = latest[0] + 1
            new = original.replace(b"\0\0\x34\x12", (0x1234_0000 + number).to_bytes(4, "little"))
            box.write("new.o", new).rename(box.dir / "value.o")
            latest[0] = number

    editor = threading.Thread(target=keep_editing)
    editor.start()
    try:
        for _ in range(200):
            least = latest[0]
            assert least <= int(program.run()) - 0x1234_0000 <= latest[0] + 1
    finally:
        is_done.set()
        editor.join()
    assert int(program.run()) - 0x1234_0000 == latest[0]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("int missing(void); int value(void) { return missing(); }", "undefined symbol: missing"),
        (f"{returning(1)} int main(void) {{}}", "main"),
        ("int other;", "undefined symbol: value"),
    ],
)
def test_a_link_error_leaves_the_last_state_usable(box, mistake, message):
    program = Edited(box)
    program.write(mistake)
    for _ in range(2):
        assert message in box.run(program.script, status=126).stderr
    assert program.edit(returning(5)) == "5\n"


@pytest.mark.parametrize("size", [None, 0, 100])
def test_an_object_that_is_missing_or_cut_short(box, size):
    program = Edited(box)
    file = box.dir / "value.o"
    file.unlink() if size is None else os.truncate(file, size)
    assert "value.o" in box.run(program.script, status=126 + (size is None)).stderr
    assert program.edit(returning(5)) == "5\n"


def test_running_processes_keep_their_code(box):
    program = Edited(box)
    processes = []
    for number in range(1, 4):
        program.edit(returning(number))
        processes.append(program.start())
    program.edit(returning(4))
    os.kill(program.worker(), signal.SIGKILL)
    assert program.edit(returning(5), "linked") == "5\n"
    assert all(Path(f"/proc/{process.pid}/exe").resolve().exists() for process in processes)
    assert [process.communicate("\n")[0] for process in processes] == ["1\n", "2\n", "3\n"]

    def files_left():
        box.ctl("stats")
        return len(list(box.cache.glob("work/*/*/app")))

    wait_until(lambda: files_left() == 1, "the old files to be deleted")


def test_two_files_take_turns_under_a_server(box):
    program = Edited(box)
    server, files = program.start(), set()
    for before, terms in itertools.pairwise([1, 300, 5, 700, 40, 41, 2]):
        program.write(long_sum(terms))
        successor = program.start()
        files.add(Path(f"/proc/{successor.pid}/exe").resolve())
        assert server.communicate("\n")[0] == f"{sum(range(before))}\n"
        server = successor
    assert server.communicate("\n")[0] == "1\n"
    assert len(files) == 2 and program.counts() == (6, 1)


def test_many_launches_at_once(box):
    program = Edited(box)
    for number in range(1, 6):
        program.write(returning(number))
        processes = [box.start(program.script) for _ in range(12)]
        assert {process.communicate() for process in processes} == {(f"{number}\n", "")}


def test_a_deleted_cache_costs_only_time(box):
    program = Edited(box)
    delete_cache(box)
    for number in (1, 2, 3):
        program.write(returning(number))
        assert program.run() == f"{number}\n"


@pytest.mark.parametrize("setting", [{"relink_idle_exit": "1"}, {"memory_budget": "100K"}])
def test_a_worker_leaves(box, setting):
    start_daemon(box, **setting)
    program = Edited(box)
    wait_until(lambda: box.ctl_json("stats")["relinkers"] == 0, "the worker to be ended")
    assert re.search("since (it is idle|memory-budget has no room)", box.log_tail())
    wait_until(lambda: len(box.daemon_pids()) == 1, "the worker to exit")
    assert program.edit(returning(5), "linked") == "5\n"


def test_edits_of_one_program_do_not_keep_anothers_worker(box):
    start_daemon(box, relink_idle_exit=4)
    old = Edited(box)
    other = box.blueprint('(merge /lib/crt0.o main.o (source "c" other.c) /lib/libc)', "other")
    for number in range(2):
        box.write("other.c", returning(number))
        box.run(other)

    def has_left():
        box.write("other.c", returning(patches := old.counts()[0] + 2))
        wait_until(lambda: old.counts()[0] + 2 > patches, "a patch before any launch")
        return f"no longer relinking {old.script}" in box.log_tail(100)

    wait_until(has_left, "the idle worker to be ended")
    assert box.ctl_json("stats")["relinkers"] == 1


def test_a_worker_counts_as_memory_and_ends_with_its_daemon(box):
    worker = Edited(box).worker()
    stats = box.ctl_json("stats")
    assert stats["relinkers"] == 1 and 1 << 20 < stats["relinker_bytes"] <= stats["memory_bytes"]
    box.ctl("stop")
    wait_until(lambda: not is_running(worker), "the worker to exit")


def test_a_program_that_runs_again_gets_an_image(box):
    program = Edited(box)
    program.edit(returning(1))
    assert box.ctl_json("stats")["builds"] == 1
    program.run()
    await_builds(box)
    hits = box.ctl_json("stats")["hits"]
    assert program.run() == "1\n" and box.ctl_json("stats")["hits"] == hits + 1
    assert program.edit(returning(2)) == "2\n"


def test_a_saved_change_is_patched_before_any_launch(box):
    program = Edited(box)
    program.write(returning(1))
    wait_until(lambda: program.counts() == (1, 1), "the patch")
    assert program.run() == "1\n" and box.ctl_json("stats")["builds"] == 1


IDENTITY = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>
int main(int count, char **arguments) {
  char link[4096] = "", at[4096] = "", cut[9] = "", real[4096], name[16];
  volatile size_t room = sizeof link;
  char *volatile none = 0;
  if (count > 1) puts("waiting"), fflush(stdout), getchar();
  if (readlink(none, link, room) != -1) return 2;
  if (readlink("/proc/self/exe", link, room) < 0 || readlink("/proc/self/exe", cut, 8) != 8 ||
      readlinkat(AT_FDCWD, "/proc/self/exe", at, room) < 0) return 1;
  prctl(PR_GET_NAME, name);
  printf("%s %s %s %s %s %s %s %s\n", arguments[0], name, link, at, cut, realpath("/proc/self/exe", real),
         realpath("/proc/self/exe", 0), (char *)getauxval(AT_EXECFN));
  for (int fd = 3; fd < 20; ++fd) if (fcntl(fd, F_GETFD) >= 0) printf("%d is open\n", fd);
}
"""


@pytest.mark.parametrize("fortify", [0, 2])
def test_the_program_sees_what_it_does_from_an_image(box, fortify):
    program = Edited(box, None, f"-D_FORTIFY_SOURCE={fortify}", main=IDENTITY)
    from_file = program.edit(returning(1))
    process = program.start()
    box.ctl("stop")
    assert process.communicate("\n")[0] == from_file
    box.ctl("build", program.script)
    assert program.run() == from_file and f"app {program.script} " in from_file


def test_a_program_with_its_own_dlsym(box):
    program = Edited(box)
    for number in (1, 2):
        program.write(f"int dlsym = {number}; {returning('dlsym')}")
        assert program.run() == f"{number}\n"


def test_a_program_is_a_pie_whenever_its_objects_allow(box):
    program = Edited(box)
    is_low = "int value(void) { static int here; return (long)&here >> 32 == 0; }"
    for flag, expected in [("-fno-pic", "1\n"), ("-fPIC", "0\n")] * 2:
        box.compile(is_low, "value.o", flag)
        assert program.run() == expected


def test_a_program_that_opens_plugins_by_its_origin_gets_an_image(box):
    box.compile("int plugged = 7;", "plugin.so")
    source = """
    #include <dlfcn.h>
    int value(void) { return %d + *(int *)dlsym(dlopen("$ORIGIN/plugin.so", RTLD_NOW), "plugged"); }
    """
    program = Edited(box)
    for number in (10, 20):
        program.write(source % number)
        assert program.run() == f"{number + 7}\n"


@pytest.mark.parametrize(
    "around", ['(specialize "fixed-addresses" %s)', '(forbid "^only_in_a_plugin$" %s)']
)
def test_what_only_an_image_can_do_gets_one(box, around):
    program = Edited(box, around=around)
    program.write(returning(1))
    assert program.run() == "1\n" and program.counts() == (0, 0)


def test_operators_apply_to_the_edited_object(box):
    box.compile(returning(100), "other.o", "-fPIC")
    program = Edited(box, modules="(override value.o other.o) /lib/libc")
    for source in (returning(1), "int none;", returning(2)):
        program.write(source)
        assert program.run() == "100\n"


def test_a_sandboxed_launch_gets_an_image(box):
    program = Edited(box)
    program.write(returning(1))
    assert box.run(require("setpriv"), "--no-new-privs", program.script).stdout == "1\n"
    assert box.ctl_json("stats")["builds"] == 2


# Debuggers and profilers


def numbered_source(edit):
    """Its lines, names and sizes change with each edit. The `stop` is on line edit + 3."""
    padding = "".join(f"sum += {step};" for step in range(edit * 37 % 50))
    return "\n" * edit + (
        f"volatile int sum; __attribute__((noipa)) static int inner{edit}(int given) {{\n"
        f"  {padding}\n"
        "  sum = given; /* stop */\n"
        "  return sum; }\n"
        f"int value(void) {{ return inner{edit}({edit}) + 1; }}"
    )


@pytest.mark.parametrize("flags", ["-g", "-gdwarf-4 -gz -ffunction-sections"])
def test_debuggers_show_the_right_lines(box, flags):
    program = Edited(box, numbered_source(0), "-O0", *flags.split())
    for edit in range(1, 31):
        assert program.edit(numbered_source(edit)) == f"{edit + 1}\n"
    commands = ["break value.o.c:33", "run", "backtrace", "info functions inner"]
    gdb = [require("gdb"), "-nx", "-batch", *(f"-ex={command}" for command in commands)]
    debug = [box.omosctl, "debug", "--batch", *(f"--ex={command}" for command in commands)]
    for words in ([*gdb, program.file()], [*debug, program.script]):
        result = box.run(*words)
        assert re.search(
            r"#0 +inner30 \(given=30\) at \S*value.o.c:33\n#1 .* value .*:35\n#2 .* main ",
            result.stdout,
        )
        assert set(re.findall(r"inner\d+", result.stdout)) == {"inner30"}
        assert "dwarf" not in result.stderr.lower()
    symbols = box.run("nm", program.file()).stdout
    (address,) = re.findall(r"(\w+) t inner", symbols)
    assert re.search(
        r"inner30\n\S*value.o.c:31\n", box.run("addr2line", "-fe", program.file(), address).stdout
    )
    assert box.run("readelf", "-a", "--debug-dump=info,frames,aranges", program.file()).stderr == ""


def test_perf_names_the_new_functions(box):
    if (
        box.run(
            require("perf"), "record", "--no-buildid-cache", "-o", "probe", "true", status=None
        ).returncode
        != 0
    ):
        skip("perf may not record here")
    spin = "__attribute__((noipa)) static void %s(void) { for (volatile int n = 0; n < 1e8; ++n); }"
    program = Edited(box)
    for name in ("spin_first", "spin_before", "spin_after"):
        patches = program.counts()[0]
        program.write(f"{spin % name} int value(void) {{ {name}(); return 1; }}")
        box.run(
            "perf",
            "record",
            "--no-buildid-cache",
            "-e",
            "cpu-clock",
            "-o",
            "samples",
            program.script,
        )
        report = box.run("perf", "report", "--stdio", "-q", "-i", "samples").stdout
        assert report.split("\n")[0].split()[-1] == name
    assert program.counts()[0] == patches + 1


def test_exceptions_pass_through_patched_code(box):
    def source(depth):
        chain = "".join(
            f"__attribute__((noipa)) void f{n + 1}() {{ Counts counts; f{n}(); }}"
            for n in range(depth)
        )
        return f"""int count; struct Counts {{ ~Counts() {{ ++count; }} }};
        __attribute__((noipa)) void f0() {{ throw 100; }} {chain}
        extern "C" int value() {{ try {{ f{depth}(); }} catch (int n) {{ count += n; }} return count; }}"""

    program = Edited(box, source(1), modules="value.o /lib/libstdc++ /lib/libc", lang="c++")
    for depth in (2, 40, 3, 41, 1):
        assert program.edit(source(depth)) == f"{100 + depth}\n"


# Sources


def source_project(box, value, flags=""):
    box.write("src/main.c", MAIN)
    box.write("src/value.c", value)
    return box.blueprint(f'(merge /lib/crt0.o (source "c" (glob "src/*.c") "{flags}") /lib/libc)')


def test_sources_headers_and_new_files(box):
    box.write("src/number.h", "#define NUMBER 1\n")
    script = source_project(
        box, f'#include "number.h"\n__attribute__((weak)) {returning("NUMBER")}'
    )
    for number in (1, 2, 3):
        box.write("src/number.h", f"#define NUMBER {number}\n")
        assert box.run(script).stdout == f"{number}\n"
    box.write("src/number.h", "#error not yet\n")
    assert "number.h:1:2: error: #error not yet" in box.run(script, status=126).stderr
    box.write("src/number.h", "#define NUMBER 4\n")
    assert box.run(script).stdout == "4\n"
    assert box.ctl_json("stats")["patches"] == 2
    added = box.write("src/added.c", returning(5))
    assert box.run(script).stdout == "5\n"
    added.unlink()
    assert box.run(script).stdout == "4\n"


@pytest.mark.parametrize("mended", ["value.c", "number.h"])
def test_a_launch_does_not_wait_for_an_obsolete_compilation(box, mended):
    box.write("src/number.h", "")
    script = source_project(box, "")
    for number in (1, 2):
        box.write("src/value.c", f'#include "number.h"\n{returning(number)}')
        box.run(script)
    os.mkfifo(box.dir / "src/endless.h")
    good = (box.dir / "src" / mended).read_text()
    box.write(f"src/{mended}", '#include "endless.h"\n')
    launch = box.start(script)
    with open(box.dir / "src/endless.h", "wb", buffering=0) as pipe:
        if mended == "number.h":  # which headers it reads is known only at its end
            launch.send_signal(signal.SIGINT)
            launch.communicate()
        box.write(f"src/{mended}", good)
        assert box.run(script).stdout == "2\n"
        wait_until(lambda: has_no_reader(pipe), "the old compiler to end")
    assert mended == "number.h" or launch.communicate() == ("2\n", "")


@pytest.mark.parametrize("flags", ["", "-include src/number.h"])
def test_a_precompiled_header(box, flags):
    script = source_project(box, '#include "number.h"\n' * (not flags) + returning("NUMBER"), flags)
    for number in range(1, 6):
        box.write("src/number.h", f"#define NUMBER {number}\n")
        (box.dir / "src/number.h.gch").unlink(missing_ok=True)
        if number != 4:
            box.run("gcc", "-O2", "-fPIC", "-x", "c-header", "src/number.h")
        assert box.run(script).stdout == f"{number}\n"


def test_warnings_reach_the_user_once(box):
    def with_unused(name):
        return f"int value(void) {{ int {name}; return 1; }}"

    script = source_project(box, with_unused("first"), "-Wall")
    box.ctl("build", script)
    assert "warning: unused variable 'first'" in box.run(script).stderr
    box.ctl("stop")
    assert box.run(script).stderr == ""
    box.write("src/value.c", with_unused("second"))
    assert box.run(script).stderr.count("warning: unused variable 'second'") == 1
    box.write("src/value.c", with_unused("third") + " int more;")
    wait_until(lambda: box.ctl_json("stats")["patches"] == 1, "a compilation before the launch")
    assert box.run(script).stderr.count("warning: unused variable 'third'") == 1
    assert box.run(script).stderr == ""
    await_builds(box)
    assert box.run(script).stderr == ""
    assert "unused variable 'third'" in box.ctl("check", script).stderr


def test_a_long_build_shows_progress_only_on_a_terminal(box):
    slow = box.write(
        "slow", '#!/bin/sh\nwhile [ ! -e go ]; do sleep 0.05; done\nexec "$@"\n', 0o755
    )
    script = source_project(box, returning(1), f"-wrapper {slow}")
    for number in (2, 3):  # an image, then a linked file
        box.write("src/value.c", returning(number))
        terminal, slave = pty.openpty()
        shown, piped = box.start(script, stderr=slave), box.start(script)
        os.close(slave)
        with open(terminal, "rb", buffering=0) as screen:
            text = b""
            while b"compiling" not in text:
                text += screen.read(200)
            assert text.startswith(b"\r\x1b[Komos: program.omos: ")
            go = box.write("go", "")
            assert shown.communicate()[0] == f"{number}\n"
            assert screen.read(1 << 16).endswith(b"\r\x1b[K")
        assert piped.communicate() == (f"{number}\n", "")
        await_builds(box)
        go.unlink()


OVERFLOW = "#include <stdlib.h>\nint value(void) { char *volatile p = malloc(1); return p[%d]; }"


def test_a_sanitized_program_runs_from_a_linked_file(box):
    script = source_project(box, returning(1), "-g -fsanitize=address,undefined")
    to_stderr = {"ASAN_OPTIONS": None, "UBSAN_OPTIONS": None}
    for _ in range(3):
        assert box.run(script).stdout == "1\n"
    for blank_lines in (0, 3, 5):
        box.write("src/value.c", "\n" * blank_lines + OVERFLOW % 1)
        report = box.run(script, status=1, env=to_stderr).stderr
        assert re.search(rf"#0 .* in value {box.dir}/src/value.c:{blank_lines + 2}\n", report)
        assert f"in main {box.dir}/src/main.c:6" in report
    assert box.ctl_json("stats")["patches"] > 0
    box.write("src/value.c", "volatile int n = 1 << 30;\nint value(void) { return n * 4 + 1; }")
    box.ctl("stop")
    start_daemon(box)
    sandboxed = box.run(require("setpriv"), "--no-new-privs", script, env=to_stderr)
    assert "value.c:2:28: runtime error: signed integer overflow" in sandboxed.stderr
    require("gdb")
    shown = box.ctl("debug", "--batch", "--ex=break value", "--ex=run", script).stdout
    assert re.search(r"Breakpoint [\d.]+, value \(\) at \S*value.c:2", shown)


def test_coverage_follows_edits(box):
    script = source_project(box, returning(1), "--coverage -O0")
    for number in (1, 2, 3):
        box.write("src/value.c", "\n" * number + returning(number))
        for _ in range(2):
            result = box.run(script)
            assert (result.stdout, result.stderr) == (f"{number}\n", "")
        report = box.run(require("gcov"), "-t", "src/value.c").stdout
        assert re.search(rf" 2: +{number + 1}:int value", report)


def test_work_in_advance_leaves_coverage_counts_alone(box):
    box.write("value.c", returning(1))
    text = '(merge /lib/crt0.o (source "c" (list main.c ../value.c) "--coverage -O0") /lib/libc)'
    for edit, folder in enumerate("abab"):
        box.write(f"{folder}/main.c", f"{MAIN} int edit{edit};")
        box.run(box.blueprint(text, f"{folder}/app"))
    witness = Edited(box)
    patches = witness.counts()[0]
    for number in (1, 2):
        witness.write(returning(number))
        wait_until(lambda: witness.counts()[0] >= patches + number, "a patch")  # noqa: B023
    await_builds(box)
    assert re.search(r" 1: +1:int value", box.run(require("gcov"), "-t", "value.c").stdout)
